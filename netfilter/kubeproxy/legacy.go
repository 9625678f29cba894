package kubeproxy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// LegacyModes returns the modes that left chains in the legacy iptables backend.
func LegacyModes(states ...hostfirewall.LegacyState) (modes Mode) {
	for _, state := range states {
		if state.Mentions("KUBE-NODE-PORT") {
			modes |= IPVSMode
		}
		if state.Mentions("KUBE-NODEPORTS") {
			modes |= IPTablesMode
		}
	}
	return modes
}

// LegacyAdvice returns a line for the operator if kube-proxy left chains in the legacy backend, and the xtables lock is not mounted.
// The proxy then cannot remove the chains, so the line has a command that does.
// The command spares KUBE-FORWARD and the two masquerade chains, which are harmless and which other programs may use.
func LegacyAdvice(state hostfirewall.LegacyState) []string {
	if LegacyModes(state) == 0 || legacy.HasLock() {
		return nil
	}
	return []string{fmt.Sprintf("kube-proxy left chains in %[1]s, which go stale; mount the node's /run/xtables.lock so that ipvs-proxy "+
		"can remove them or, once it runs, remove them with: "+
		"%[1]s-save | grep -vE '(^:|-[Aj] )KUBE-(SERVICES|EXTERNAL-SERVICES|NODE-?PORT|LOAD-BALANCER|PROXY-|SOURCE-RANGES-|IPVS-|"+
		"(SVC|SVL|SEP|EXT|FW|XLB)-)' | %[1]s-restore", state.Program)}
}

// LegacyIPVSModeWritten reports whether kube-proxy's IPVS mode has rules in the legacy backend, and not only empty chains.
// It looks in the family of addr, which must be a Service's address.
func LegacyIPVSModeWritten(states []hostfirewall.LegacyState, addr netip.Addr) bool {
	return slices.ContainsFunc(states, func(s hostfirewall.LegacyState) bool {
		return s.IPv6 == addr.Is6() && s.Mentions("Kubernetes service cluster ip + port for masquerade purpose")
	})
}
