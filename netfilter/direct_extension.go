package netfilter

import (
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The sets of direct server return. A family's table has them only while its Tunnel is on.
var (
	// Direct holds the frontends that use direct server return.
	Direct = DeclareSet(10, SetSpec{Name: "direct", Key: FrontendKey})
	// DirectAddrs holds the addresses of the frontends in Direct.
	DirectAddrs = DeclareSet(11, SetSpec{Name: "direct-addresses", Key: AddressKey})
	// Nodes holds the addresses that may send to this node by tunnel.
	Nodes = DeclareSet(12, SetSpec{Name: "nodes", Key: AddressKey})
	// TunnelEndpoints holds a direct frontend's address, paired with the address of each of its endpoints on this node.
	TunnelEndpoints = DeclareSet(13, SetSpec{Name: "tunnel-endpoints", Key: AddressPairKey})
	// DeliverTo maps a direct frontend and an endpoint's tag to that endpoint.
	DeliverTo = DeclareSet(14, SetSpec{Name: "deliver-to", Key: FrontendKey, IsMap: true, Tag: ipvs.TunnelTag})
)

// DirectRules is the Extension for direct server return. With both tunnels off, it adds nothing to the tables.
type DirectRules struct{ IPv4, IPv6 Tunnel }

// directRuleset builds one family's rules.
type directRuleset struct {
	*Ruleset
	tunnel Tunnel
}

func (d DirectRules) tunnelOf(f nft.Family) Tunnel {
	if f == nft.IPv6 {
		return d.IPv6
	}
	return d.IPv4
}

// Needs implements Extension.
func (d DirectRules) Needs(f nft.Family) Needs {
	if !d.tunnelOf(f).On {
		return Needs{}
	}
	return Needs{
		Sets:              []Set{Direct, DirectAddrs, Nodes, TunnelEndpoints, DeliverTo},
		DynamicSets:       []nft.DynamicSet{sentSet(f), receivedSet(f), openConnections(f), closingConnections(f)},
		TranslatedDevices: []string{ipvs.TunnelDevice{IPv6: f == nft.IPv6}.Name()},
	}
}

// AddChains implements Extension. A tunnel in either family needs rules in both: see direct_icmp.go.
func (d DirectRules) AddChains(r *Ruleset) {
	if d.IPv4.On || d.IPv6.On {
		directRuleset{r, d.tunnelOf(r.Family)}.addChains()
	}
}

// AddRules implements Extension.
func (d DirectRules) AddRules(core *Ruleset, at Place, c *nft.Chain) {
	r := directRuleset{core, d.tunnelOf(core.Family)}
	if !r.tunnel.On {
		return
	}
	switch at {
	case BeforeRefusal:
		// Conntrack sees no reply, so the later segments of an open connection would be refused like new connections.
		for _, match := range r.toDirect() {
			c.Add(nft.TCPFlags(nft.SYN, 0), match, nft.Accept)
		}
	case BeforeInputFirewall:
		// Only our rules give a packet this address. The packet's priority holds the endpoint's tag, and must stay.
		c.Add(r.DestinationIs(r.device().Addr()), PassInputFirewall())
	case Unscheduled:
		r.resume(c)
	}
}

// CheckDirectRules reports whether the kernel has all that one family's DirectRules use.
func CheckDirectRules(c *Client, f nft.Family) error {
	on := Tunnel{On: true}
	return c.CheckExtension(f, DirectRules{IPv4: on, IPv6: on})
}
