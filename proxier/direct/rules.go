package direct

import (
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The sets of direct server return. A family's table has them only while its Tunnel is on.
var (
	// Frontends holds the frontends (a Service's address, port and protocol) whose packets this node may send by tunnel.
	Frontends = netfilter.DeclareSet(10, netfilter.SetSpec{Name: "direct", Key: netfilter.FrontendKey})
	// Addresses holds the addresses of the frontends for which this node accepts packets by tunnel. That includes every
	// frontend in Frontends.
	Addresses = netfilter.DeclareSet(11, netfilter.SetSpec{Name: "direct-addresses", Key: netfilter.AddressKey})
	// Nodes holds the addresses that may send to this node by tunnel.
	Nodes = netfilter.DeclareSet(12, netfilter.SetSpec{Name: "nodes", Key: netfilter.AddressKey})
	// TunnelEndpoints holds a direct frontend's address, paired with the address of each of its endpoints on this node.
	TunnelEndpoints = netfilter.DeclareSet(13, netfilter.SetSpec{Name: "tunnel-endpoints", Key: netfilter.AddressPairKey})
	// DeliverTo maps a direct frontend and an endpoint's tag to that endpoint. The tag is the last four bytes of the
	// endpoint's address.
	DeliverTo = netfilter.DeclareSet(14, netfilter.SetSpec{Name: "deliver-to", Key: netfilter.FrontendKey, IsMap: true, Tag: ipvs.TunnelTag})
)

// Rules is the Extension for direct server return. With both tunnels off, it adds nothing to the tables.
type Rules struct{ IPv4, IPv6 Tunnel }

// directRuleset builds one family's rules.
type directRuleset struct {
	*netfilter.Ruleset
	tunnel Tunnel
}

func (d Rules) tunnelOf(f nft.Family) Tunnel {
	if f == nft.IPv6 {
		return d.IPv6
	}
	return d.IPv4
}

// Needs implements netfilter.Extension.
func (d Rules) Needs(f nft.Family) netfilter.Needs {
	if !d.tunnelOf(f).On {
		return netfilter.Needs{}
	}
	return netfilter.Needs{
		Sets:              []netfilter.Set{Frontends, Addresses, Nodes, TunnelEndpoints, DeliverTo},
		DynamicSets:       []nft.DynamicSet{sentSet(f), receivedSet(f), openConnections(f), closingConnections(f)},
		TranslatedDevices: []string{Device{IPv6: f == nft.IPv6}.Name()},
	}
}

// AddChains implements netfilter.Extension. A tunnel in either family needs rules in both: see rules_icmp.go.
func (d Rules) AddChains(r *netfilter.Ruleset) {
	if d.IPv4.On || d.IPv6.On {
		directRuleset{r, d.tunnelOf(r.Family)}.addChains()
	}
}

// AddRules implements netfilter.Extension.
func (d Rules) AddRules(core *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	r := directRuleset{core, d.tunnelOf(core.Family)}
	if !r.tunnel.On {
		return
	}
	switch at {
	case netfilter.BeforeRefusal:
		// Conntrack sees no reply, so the later segments of an open connection would be refused like new connections.
		for _, match := range r.toDirect() {
			c.Add(nft.TCPFlags(nft.SYN, 0), match, nft.Accept)
		}
	case netfilter.BeforeInputFirewall:
		// Only our rules give a packet the tunnel device's address as its destination. The packet's priority holds the
		// endpoint's tag, and must stay.
		c.Add(r.DestinationIs(r.device().Addr()), netfilter.PassInputFirewall())
	case netfilter.Unscheduled:
		r.resume(c)
	}
}

// checkRules returns an error unless the kernel has all that one family's Rules use.
func checkRules(c *netfilter.Client, f nft.Family) error {
	on := Tunnel{On: true}
	return c.CheckExtension(f, Rules{IPv4: on, IPv6: on})
}
