package app

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// predecessor is the rules that kube-proxy left on this node.
type predecessor struct{ rules *netfilter.Client }

// predecessor returns a handle on kube-proxy's rules, whether or not there are any.
func (k *kernel) predecessor() predecessor { return predecessor{k.Rules} }

// Serving reports whether the rules forward Service traffic by themselves, without
// IPVS. Once we have taken over they do not, even if they could not be removed.
func (p predecessor) Serving() (bool, error) {
	if tookOver, err := p.rules.TookOver(); err != nil || tookOver {
		return false, err
	}
	return p.rules.KubeProxyTranslates()
}

// Remove removes the rules, in both backends.
func (p predecessor) Remove() error { return p.rules.RemoveLeftovers(0) }

// kubeProxyHasRules reports whether kube-proxy's IPVS mode has written its
// rules, in either iptables backend, for each family that has Services.
func (k *kernel) kubeProxyHasRules() (bool, error) {
	bound, err := k.Device.Addresses()
	if err != nil {
		return false, err
	}
	states, _ := xtables.Inspect() // tables that cannot be read show no rules
	slices.SortFunc(bound, netip.Addr.Compare)
	for _, addr := range slices.CompactFunc(bound, func(a, b netip.Addr) bool { return a.Is6() == b.Is6() }) {
		if written, err := k.Rules.IPVSModeWritten(addr); err != nil || !written && !kubeproxy.LegacyIPVSModeWritten(states, addr) {
			return false, err
		}
	}
	return len(bound) > 0, nil
}

// legacyAdvice tells the operator what to do about the legacy iptables backend, if anything.
func legacyAdvice() []string {
	states, err := xtables.Inspect()
	var advice []string
	if err != nil {
		advice = strings.Split(err.Error(), "\n")
	}
	for _, state := range states {
		advice = slices.Concat(advice, kubeproxy.LegacyAdvice(state), state.Advice())
	}
	return advice
}
