package perpacket

import (
	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Frontends holds the frontends that are balanced per packet.
var Frontends = netfilter.DeclareSet(44, netfilter.SetSpec{Name: "per-packet", Key: netfilter.FrontendKey})

// forgetPriority is the priority by which our main table points a datagram out to the Table.
// It is a traffic class with the major number 0xffff, which the kernel reserves, so no queue uses it.
const forgetPriority = 0xffff4970

// The priorities of the two chains in the output hook: the main table's, and the Table's.
const (
	pointOutInOutput = nft.BeforeDNAT + 1
	forgetInOutput   = nft.BeforeDNAT + 2
)

// rules is the feature's netfilter.Extension. It says which IP families have the rules.
type rules struct{ ipv4, ipv6 bool }

func (all rules) isOn(f nft.Family) bool {
	if f == nft.IPv6 {
		return all.ipv6
	}
	return all.ipv4
}

func (all rules) Needs(f nft.Family) netfilter.Needs {
	if !all.isOn(f) {
		return netfilter.Needs{}
	}
	return netfilter.Needs{Sets: []netfilter.Set{Frontends}}
}

// AddChains points out the node's own datagrams. That cannot wait for the nat chains, because a pool
// (netfilter/pools.go) takes the packet's priority directly after them.
func (all rules) AddChains(r *netfilter.Ruleset) {
	if all.isOn(r.Family) {
		output := r.BaseChain("per-packet-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, pointOutInOutput)
		output.Add(nft.CtStatus(nft.StatusConfirmed), nft.Accept)
		r.ForDestinationsIn(output, Frontends, nft.ChangePriority(forgetPriority))
	}
}

func (all rules) AddRules(r *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	if !all.isOn(r.Family) {
		return
	}
	switch at {
	case netfilter.GuardFromNetwork:
		c.Add(r.DestinationIn(Frontends), nft.ChangePriority(forgetPriority))
	case netfilter.BeforeSteer:
		// Under ipvs.OnePacket, IPVS does not record the real server in the conntrack entry (ip_vs_update_conntrack). After a DNAT,
		// the output hook would therefore address the datagram to the ClusterIP once more, when IPVS has already forwarded it.
		r.SteerDatagramsWithoutNAT(c, Frontends)
	}
}
