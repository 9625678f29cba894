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
		r.warn(inputSubject, "INPUT in the legacy backend ends in a rule that drops or rejects all packets, and the proxy overrules no such rule: "+
			"only clients that a rule accepts reach Services and health-check ports; replace that rule with the policy DROP")
	case !slices.ContainsFunc(inputs, hostfirewall.Builtin.Drops):
	case unwritable >= 0:
		r.warn(inputSubject, "DROP in the legacy backend, where the proxy cannot add its rules ("+states[unwritable].InputErr.Error()+"): "+
			"only clients that a rule accepts reach Services, with or without --input-accept-outside")
	case acceptOutside:
		r.ok(inputSubject, "DROP, through which all clients reach declared Service ports")
	case !podsKnown:
		r.warn(inputSubject, "DROP, and an IP family has no range that says who is a pod: there only this node and "+
			"clients on a veth or netkit device with no address and no gateway reach Services; set clusterCIDR for each family or detectLocalMode, or add --input-accept-outside")
	default:
		r.warn(inputSubject, "DROP: pods and this node reach Services, but outside clients stay shut out unless a rule accepts them; "+
			"to admit them to declared Service ports, add --input-accept-outside")
	}
}
