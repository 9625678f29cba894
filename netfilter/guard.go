package netfilter

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// guardHooks starts the chains for packets from the network and from this node.
// They run before steering hides the address that the client asked for, and are
// filter chains, which also see untracked packets.
func (r *ruleset) guardHooks() (network, node *chain) {
	network = r.base("guard-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeDNAT)
	node = r.base("guard-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeDNAT)
	// Most packets belong to a flow that has had a reply and no DNAT, and leave at the first rule.
	settled := uint32(ipsSeenReply)
	node.add(statusIs(settled|ipsDstNAT, settled), accept)
	if r.config.NoteUnanswered {
		settled = ipsAssured // its first reply is to be noted
	}
	network.add(statusIs(settled|ipsDstNAT, settled), accept)
	r.acceptEstablished(network)
	r.hideLocalhost(node)
	node.add(ctState(establishedOrRelated), accept)
	return network, node
}

// guardChains enforce source ranges on packets from the network and from this node. They drop, or return.
type guardChains struct{ network, node *chain }

func (r *ruleset) guards() guardChains {
	ranges := r.chain("source-ranges")
	ranges.add(r.in(kubeproxy.SourceCIDR), returnVerdict)
	ranges.add(drop)

	// Only here does the address itself count as a source: IPv6 lets anyone claim it.
	nodeRanges := r.chain("source-ranges-output")
	nodeRanges.add(r.in(kubeproxy.SourceIP), returnVerdict)
	nodeRanges.add(goTo(ranges.name))

	enforce := func(hookName string, ranges *chain) *chain {
		// Our own set guards what the ipset does not, as after a flush. But a frontend
		// that is listed and has no marker is kube-proxy's, which has lifted the guard.
		ours := r.chain(ranges.name + "-unless-lifted")
		ours.add(r.marker(), goTo(ranges.name))
		for _, kind := range addressKinds {
			ours.add(r.in(kind), returnVerdict)
		}
		ours.add(goTo(ranges.name))

		c := r.chain("guard-" + hookName + "-ranges")
		c.add(r.in(kubeproxy.Guarded), goTo(ranges.name))
		c.add(r.destinationIn(Guarded), goTo(ours.name))
		return c
	}
	return guardChains{network: enforce("prerouting", ranges), node: enforce("output", nodeRanges)}
}

// guardLaterPackets ends the chains of guardHooks. It guards the packets that classify never sees:
// untracked ones, and the later ones of a flow that has had no reply.
//
// A flow's first packet is left to classify. So ranges that have gone stale do
// not keep a client from a kube-proxy that has come back and translates it.
func (r *ruleset) guardLaterPackets(network, node *chain, guards guardChains) {
	firstPacket := lacksStatus(ipsConfirmed | ipsExpected)
	// Most of the rules in between are not for a first packet.
	network.rules = slices.Insert(network.rules, 1, slices.Concat(firstPacket, r.notFromTunnel(), accept))
	if !r.servesLocalhost() {
		node.rules = slices.Insert(node.rules, 1, slices.Concat(firstPacket, accept))
	} else {
		node.add(firstPacket, accept)
	}
	for hooked, guard := range map[*chain]*chain{network: guards.network, node: guards.node} {
		hooked.add(ctStatus(ipsDstNAT), accept) // its first packet was admitted, here or by another's rule
		hooked.add(goTo(guard.name))
	}
}

// notFromTunnel leaves out the packets that direct server return translates ahead of classify.
func (r *ruleset) notFromTunnel() clause {
	if !r.tunnel().On {
		return nil
	}
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, r.device().Name())
	return clause{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: register}, compare(expr.CmpOpNeq, name)}
}
