package netfilter

import (
	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The guard is the set of chains that enforce a Service's source ranges: loadBalancerSourceRanges, and the annotation source-ranges.
// A frontend is an address, protocol and port of a Service. A guarded frontend has source ranges.

// guardHooks starts the guard's base chains, for packets from the network and from this node. The chains run before DNAT
// hides the address that the client asked for. They are filter chains, because nat chains do not see untracked packets.
//
// Most packets belong to a flow that has had a reply and no DNAT. The first rule accepts them, unless the flow is dying (see endpointresets.go).
// With Needs.SeesHandshakes, the rule for packets from the network waits until conntrack marks the flow as assured.
func (r *Ruleset) guardHooks() (network, node *nft.Chain) {
	settled := uint32(nft.StatusSeenReply)
	if r.needs().SeesHandshakes {
		settled = nft.StatusAssured
	}
	network = r.BaseChain("guard-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nft.BeforeDNAT)
	network.Add(nft.StatusIs(settled|nft.StatusDstNAT|nft.StatusDying, settled), nft.Accept)
	node = r.BaseChain("guard-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nft.BeforeDNAT)
	node.Add(nft.StatusIs(nft.StatusSeenReply|nft.StatusDstNAT|nft.StatusDying, nft.StatusSeenReply), nft.Accept)
	return network, node
}

// guardChains has the guard for packets from the network, and the guard for packets from this node.
type guardChains struct{ network, node guard }

// guard has the chains that enforce source ranges in one hook. Each drops a packet that is not admitted, and otherwise returns.
type guard struct {
	// byOurSets checks the frontends that our own sets list, and so holds after a flush of the ipsets. It has the features' rules.
	byOurSets *nft.Chain
	// byIPSet checks the frontends that the ipset lists. That ipset is written first, and kube-proxy fills it too.
	byIPSet *nft.Chain
	// whole runs both.
	whole *nft.Chain
}

func (r *Ruleset) guards() guardChains {
	ranges := r.Chain("source-ranges")
	ranges.Add(r.InIPSet(kubeproxy.SourceCIDR), nft.Return)
	ranges.Add(r.DropAs(SourceRange))

	// A frontend's own address is admitted as a source only in the output hook. From the network, IPv6 lets anyone claim that address.
	nodeRanges := r.Chain("source-ranges-output")
	nodeRanges.Add(r.InIPSet(kubeproxy.SourceIP), nft.Return)
	nodeRanges.Add(nft.GoTo(ranges.Name))

	enforce := func(hookName string, ranges *nft.Chain) guard {
		name := "guard-" + hookName
		g := guard{byOurSets: r.Chain(name + "-by-our-sets"), byIPSet: r.Chain(name + "-by-ipset"), whole: r.Chain(name + "-ranges")}
		if hookName == "prerouting" {
			r.extend(GuardFromNetwork, g.byOurSets)
		}
		g.byOurSets.Add(r.DestinationIn(Guarded), nft.GoTo(r.UnlessLifted(ranges).Name))
		g.byIPSet.Add(r.InIPSet(kubeproxy.Guarded), nft.GoTo(ranges.Name))
		g.whole.Add(nft.Jump(g.byOurSets.Name))
		g.whole.Add(nft.GoTo(g.byIPSet.Name))
		return g
	}
	return guardChains{network: enforce("prerouting", ranges), node: enforce("output", nodeRanges)}
}

// UnlessLifted returns a chain that leads to check, unless kube-proxy serves the node again. Then the chain returns.
// It is for a packet whose destination is known to be a frontend that has had a marker (see HasMarker).
//
// kube-proxy deletes the marker, and still lists the frontend in the ipsets. If the ipsets have
// neither entry, they were flushed, and the check must still hold.
func (r *Ruleset) UnlessLifted(check *nft.Chain) *nft.Chain {
	c := r.Chain(check.Name + "-unless-lifted")
	c.Add(r.HasMarker(), nft.GoTo(check.Name))
	for _, kind := range addressKinds {
		c.Add(r.InIPSet(kind), nft.Return)
	}
	r.forNodePorts(c, nil, nft.Return) // on any address, since the table of owned.go has no set of the node's addresses
	c.Add(nft.GoTo(check.Name))
	return c
}

// guardLaterPackets builds the guard's base chains. They enforce source ranges on packets that the nat chains of classify.go
// never see: untracked and invalid packets, and the later packets of a flow that has had neither a reply nor a DNAT.
//
// A flow's first packet is usually accepted here, and checked in classify. If kube-proxy comes back and translates
// the flow, classify is skipped. Our source ranges, which are stale by then, thus shut no client out.
// A first packet from one of Needs.TranslatedDevices is checked here.
func (r *Ruleset) guardLaterPackets(guards guardChains) {
	network, node := r.guardHooks()

	// First packets leave early, because most of the following rules are not for them.
	firstPacket := nft.LacksStatus(nft.StatusConfirmed | nft.StatusExpected)
	network.Add(firstPacket, r.ReachesClassify(), nft.Accept)
	if !r.servesLocalhost() {
		node.Add(firstPacket, nft.Accept)
	}
	r.countEndpointResets(network, node)
	r.copyResets(network, node)

	r.extend(BeforeEstablished, network)
	network.Add(nft.CtState(nft.EstablishedOrRelated), nft.Accept)
	r.hideLocalhost(node)
	node.Add(nft.CtState(nft.EstablishedOrRelated), nft.Accept)

	r.passRefreshes(node)
	r.dropInvalid(network, node)
	if r.servesLocalhost() {
		node.Add(firstPacket, nft.Accept) // only now, because hideLocalhost must see it
	}

	for _, chains := range [...][2]*nft.Chain{{network, guards.network.whole}, {node, guards.node.whole}} {
		hooked := chains[0]
		guard := chains[1]
		hooked.Add(nft.CtStatus(nft.StatusDstNAT), nft.Accept) // classify or another program has admitted the flow's first packet
		r.guardRanges(hooked, guard)
		hooked.Add(nft.GoTo(guard.Name))
	}
}

// ReachesClassify matches a packet unless it came in on one of Needs.TranslatedDevices, whose flows skip classify.
func (r *Ruleset) ReachesClassify() nft.Clause {
	var match nft.Clause
	for _, device := range r.needs().TranslatedDevices {
		match = append(match, nft.DidNotComeIn(device)...)
	}
	return match
}
