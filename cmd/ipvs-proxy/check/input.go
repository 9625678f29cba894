package check

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
)

const inputSubject = "INPUT policy"

// inputPolicy adds a finding on who reaches Services, if INPUT has the policy DROP in either iptables backend. It also warns
// if INPUT in the legacy backend ends in a rule that drops or rejects all packets.
func (r *report) inputPolicy(acceptOutside, podsKnown bool, inNFTables []hostfirewall.Builtin, states []hostfirewall.LegacyState) {
	inputs := slices.Clone(inNFTables)
	for _, state := range states {
		inputs = append(inputs, state.Input)
	}
	unwritable := slices.IndexFunc(states, func(s hostfirewall.LegacyState) bool { return s.InputErr != nil })
	switch {
	// This case covers only the legacy backend. closedInputChains reports a final deny rule in nftables.
	case slices.ContainsFunc(states, func(s hostfirewall.LegacyState) bool { return s.Input.EndsInDeny() }):
		r.warn(inputSubject, "INPUT in the legacy backend ends in a rule that drops or rejects all packets. The proxy does not override that rule, so "+
			"clients reach Services and health-check ports only if an earlier rule accepts them. Replace the last rule with the policy DROP")
	case !slices.ContainsFunc(inputs, hostfirewall.Builtin.Drops):
	case unwritable >= 0:
		r.warn(inputSubject, "DROP in the legacy backend, where the proxy cannot add its rules ("+states[unwritable].InputErr.Error()+"): "+
			"clients reach Services only if one of your rules accepts them, even with --input-accept-outside")
	case acceptOutside:
		r.ok(inputSubject, "DROP, but the proxy lets all clients reach declared Service ports")
	case !podsKnown:
		r.warn(inputSubject, "DROP, and the proxy does not know the pods' range in one IP family. In that family, Services are reachable only from this node, and "+
			"from clients on a veth or netkit device that has no address and no gateway. Set clusterCIDR for each family, or set detectLocalMode, or add --input-accept-outside")
	default:
		r.warn(inputSubject, "DROP: pods and this node reach Services, but outside clients are dropped unless one of your rules accepts them; "+
			"to let outside clients reach declared Service ports, add --input-accept-outside")
	}
}
