package ping

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// The kernel answers an echo request for any address on kube-ipvs0, but the core rules refuse that request like a port
// that no Service declares. So the rules here only let a request pass.

var (
	// Addresses holds the addresses that answer some client.
	Addresses = netfilter.DeclareSet(42, netfilter.SetSpec{Name: "ping-addresses", Key: netfilter.AddressKey})
	// Clients holds each of those addresses with the ranges of the clients that it answers.
	Clients = netfilter.DeclareSet(43, netfilter.SetSpec{Name: "ping-clients", Key: netfilter.SourceRangeKey})
)

// rules is the feature's netfilter.Extension. It has the prefix lengths of each family's set Clients.
type rules struct {
	plan.PerFamily[netfilter.PrefixLengths]
}

func (all rules) lengths(f nft.Family) netfilter.PrefixLengths { return *all.Of(f == nft.IPv6) }

func (all rules) isOn(f nft.Family) bool { return all.lengths(f) != netfilter.PrefixLengths{} }

func (all rules) Needs(f nft.Family) netfilter.Needs {
	if !all.isOn(f) {
		return netfilter.Needs{}
	}
	return netfilter.Needs{Sets: []netfilter.Set{Addresses, Clients}}
}

// AddChains hides the answers from conntrack. An answer would make the flow established, and the core rules accept such a flow
// unseen. A running ping would then be answered for ever, even after the Service has lost its last endpoint.
func (all rules) AddChains(r *netfilter.Ruleset) {
	if all.isOn(r.Family) {
		r.BaseChain("ping-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, *nftables.ChainPriorityRaw).Add(isAnswer(r.Family), nft.Notrack)
	}
}

func (all rules) AddRules(r *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	if !all.isOn(r.Family) {
		return
	}
	switch at {
	case netfilter.BeforeRefusal:
		clients := r.Chain("ping")
		for _, admitted := range r.SourceOfDestinationIn(Clients, all.lengths(r.Family)) {
			clients.Add(admitted, nft.Accept)
		}
		c.Add(isRequest(r.Family), nft.Jump(clients.Name))
	// The requests that get to the next two places have passed the chain "ping".
	case netfilter.BeforeInputFirewall:
		c.Add(nft.CameIn("lo", false), isRequest(r.Family), netfilter.MarkAccepted())
		c.Add(nft.CameIn("lo", false), isAnswer(r.Family), netfilter.MarkAccepted())
	case netfilter.AcceptedClient:
		c.Add(nft.CtState(expr.CtStateBitNEW), isRequest(r.Family), netfilter.MarkAccepted())
	}
}

// The types of ICMP's and ICMPv6's echo messages.
const (
	icmpEchoReply     = 0
	icmpEchoRequest   = 8
	icmpv6EchoRequest = 128
	icmpv6EchoReply   = 129
)

// isRequest matches an echo request to one of the Addresses.
func isRequest(f nft.Family) nft.Clause {
	number := byte(icmpEchoRequest)
	if f == nft.IPv6 {
		number = icmpv6EchoRequest
	}
	return append(f.ICMPType(expr.CmpOpEq, number), f.LoadAddr(f.DestOffset), Addresses.Lookup())
}

// isAnswer matches an echo reply from one of the Addresses.
func isAnswer(f nft.Family) nft.Clause {
	number := byte(icmpEchoReply)
	if f == nft.IPv6 {
		number = icmpv6EchoReply
	}
	return append(f.ICMPType(expr.CmpOpEq, number), f.LoadAddr(f.SourceOffset), Addresses.Lookup())
}
