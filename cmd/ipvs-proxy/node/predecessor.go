package node

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// Predecessor gives access to the rules that kube-proxy left on this node.
type Predecessor struct{ rules *netfilter.Client }

// Predecessor returns a handle on kube-proxy's rules, whether or not there are any.
func (k *Kernel) Predecessor() Predecessor { return Predecessor{k.Rules} }

// Serving reports whether kube-proxy's rules forward Service traffic by themselves, without IPVS. After the
// take-over it reports false, even if those rules could not be removed.
func (p Predecessor) Serving() (bool, error) {
	if tookOver, err := p.rules.TookOver(); err != nil || tookOver {
		return false, err
	}
	return p.rules.KubeProxyTranslates()
}

// Remove removes kube-proxy's rules from both iptables backends.
func (p Predecessor) Remove() error { return p.rules.RemoveLeftovers(0) }

// KubeProxyHasRules reports whether kube-proxy's IPVS mode has written its
// rules, in either iptables backend, for each family that has Services.
func (k *Kernel) KubeProxyHasRules() (bool, error) {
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

// LegacyAdvice tells the operator what to do about the legacy iptables backend, if anything.
func LegacyAdvice() []string {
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
