package node

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// KubeProxyHasRules reports whether kube-proxy's IPVS mode has written its rules, in either iptables backend, for each IP
// family that has an address on kube-ipvs0. It reports false if that device has no address.
func (k *Kernel) KubeProxyHasRules() (bool, error) {
	bound, err := k.Device.Addresses()
	if err != nil {
		return false, err
	}
	states, _ := hostfirewall.InspectLegacy() // tables that cannot be read show no rules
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
	states, err := hostfirewall.InspectLegacy()
	var advice []string
	if err != nil {
		advice = strings.Split(err.Error(), "\n")
	}
	for _, state := range states {
		advice = slices.Concat(advice, kubeproxy.LegacyAdvice(state), state.Advice())
	}
	return advice
}
