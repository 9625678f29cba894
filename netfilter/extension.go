package netfilter

import "github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"

// Extension is a feature's part of our table: its sets, its own chains, and its rules in the core chains.
// The feature lists the Extension in Config.Extensions, and Install writes it in the same transaction as the core rules.
//
// An Extension must be a comparable value that holds all that its rules depend on. Config.Equal compares
// two of them with ==, so equal values must give the same rules. The methods are called once or more
// for each IP family. They must not read or write the kernel.
type Extension interface {
	// Needs returns the sets that the extension's rules use in one family, and what the core rules must do differently.
	Needs(f nft.Family) Needs
	// AddChains adds the extension's base chains to r, and the chains that they lead to.
	AddChains(r *Ruleset)
	// AddRules appends the extension's rules for one Place, if it has any, to the core chain c. It may add chains to r
	// for those rules to lead to. Extensions get their turn in the order of Config.Extensions.
	AddRules(r *Ruleset, at Place, c *nft.Chain)
}

// Needs is what an Extension asks of one family's table. The zero value asks for nothing.
type Needs struct {
	// Sets are the sets that the proxy fills with Client.Add. Install deletes a set, with its elements, once no Extension needs it.
	Sets []Set
	// DynamicSets are the sets that rules fill.
	DynamicSets []nft.DynamicSet

	// SeesHandshakes lets BeforeEstablished see a flow without DNAT until conntrack marks the flow as assured.
	// For TCP, that is the end of the handshake. Otherwise BeforeEstablished sees such a flow only before its first reply.
	SeesHandshakes bool
	// TranslatedDevices are devices whose flows the extension translates by DNAT ahead of our nat chain "classify-prerouting".
	// The kernel then skips that chain. So "guard-prerouting" checks the source ranges for the first packets of these flows.
	TranslatedDevices []string
	// KubeProxyServesAll leaves all flows to kube-proxy's DNAT rules, while there are any. No flow is then pinned (see BeforePin).
	KubeProxyServesAll bool
	// PortRanges has the core rules treat a port of a range like its frontend's own port. TargetPorts has them translate
	// the frontends of the set TargetPorts. ranges.go has those rules.
	PortRanges, TargetPorts bool
}

// Place is a point in a core chain at which an Extension can add rules.
// docs/architecture.md draws the chains. A packet that no added rule accepts or drops goes on to the core rules.
type Place string

// The places, in the order in which a packet from the network passes them.
const (
	// BeforePin is in the nat chains "pin-prerouting" and "pin-output". To pin a flow is to give it a DNAT that changes nothing,
	// so that other programs' DNAT rules skip the flow (pin.go). While flows are pinned, BeforePin sees the first packet of every flow.
	// At other times it sees no packet. A flow that is accepted here is left to other programs' DNAT rules.
	BeforePin Place = "before-pin"
	// BeforeEstablished is in the filter chain "guard-prerouting", just ahead of the rule that accepts established flows.
	// Earlier rules accept most packets (guard.go). BeforeEstablished sees only these:
	//   - In a flow with DNAT, every packet after the first, in both directions.
	//   - In a flow without DNAT, the packets after the first and before the first reply. Needs.SeesHandshakes extends that time.
	//   - A flow's first packet, if it comes in on one of Needs.TranslatedDevices, or a conntrack helper expected the flow.
	//   - Untracked and invalid packets, and those of a flow that conntrack has just deleted.
	//
	// An accept here skips the rest of the chain, which drops invalid TCP segments and checks the source ranges.
	// The copy of that check in our second table (owned.go) still runs.
	BeforeEstablished Place = "before-established"
	// GuardFromNetwork is at the start of the chain "guard-prerouting-by-our-sets", just ahead of the check of source ranges.
	// It sees a flow's first packet before our DNAT, unless another program has translated the flow. It also sees
	// untracked packets, and the later packets of a flow that has had neither a reply nor a DNAT.
	// A packet for a port range has its frontend's port there.
	//
	// A rule here must not accept or return, which would skip that check. It may jump to a chain of its own.
	GuardFromNetwork Place = "guard-from-network"
	// BeforeSteer is at the start of the nat chain "steer". It sees the first packet of a flow from a pod or from this node,
	// just before our DNAT sends that flow to the ClusterIP. An accept here skips the DNAT.
	BeforeSteer Place = "before-steer"
	// BeforeRefusal is in the filter chain "verdict-input", ahead of IPVS. It sees the packets that are neither established nor related.
	// An accept here skips the rest of the chain. That includes the refusals for a port that no Service declares,
	// and for a frontend (an address, protocol and port of a Service) without endpoints.
	BeforeRefusal Place = "before-refusal"
	// BeforeInputFirewall is at the start of the filter chain "accept-input", which exists only while iptables'
	// INPUT drops by default. It sees every packet for this node that no earlier chain has dropped.
	// A rule here can end in PassInputFirewall.
	BeforeInputFirewall Place = "before-input-firewall"
	// AcceptedClient is at the start of the filter chain "accept-client". It sees those packets of BeforeInputFirewall whose clients
	// may reach a Service through the policy: pods, and with Config.AcceptOutside all clients. A rule here can end in MarkAccepted.
	AcceptedClient Place = "accepted-client"
	// Unscheduled is at the start of the chain "unscheduled", in the input hook after IPVS.
	// It sees a new or untracked packet for a frontend that IPVS has not forwarded.
	// The core rules refuse such a packet, unless it may be for a host-network endpoint (see Ruleset.unscheduled).
	Unscheduled Place = "unscheduled"
	// BeforeMasquerade is in the nat chain "masquerade-postrouting". It sees the first packet of every flow, still with
	// the client's source. If IPVS has forwarded the packet by NAT, its destination is the real server.
	BeforeMasquerade Place = "before-masquerade"
)

var allPlaces = []Place{BeforePin, BeforeEstablished, GuardFromNetwork, BeforeSteer, BeforeRefusal, BeforeInputFirewall, AcceptedClient, Unscheduled, BeforeMasquerade}

// extend lets each Extension append its rules for a place to c.
func (r *Ruleset) extend(at Place, c *nft.Chain) {
	for _, extension := range r.config.Extensions {
		extension.AddRules(r, at, c)
	}
}

// needs returns the needs of all Extensions together.
func (r *Ruleset) needs() Needs {
	var all Needs
	for _, extension := range r.config.Extensions {
		needs := extension.Needs(r.Family)
		all.Sets = append(all.Sets, needs.Sets...)
		all.DynamicSets = append(all.DynamicSets, needs.DynamicSets...)
		all.TranslatedDevices = append(all.TranslatedDevices, needs.TranslatedDevices...)
		all.SeesHandshakes = all.SeesHandshakes || needs.SeesHandshakes
		all.PortRanges = all.PortRanges || needs.PortRanges
		all.TargetPorts = all.TargetPorts || needs.TargetPorts
		all.KubeProxyServesAll = all.KubeProxyServesAll || needs.KubeProxyServesAll
	}
	return all
}
