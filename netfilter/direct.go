package netfilter

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file has the rules for the plain packets of direct server return, and tunnel.go those for the wrapped ones.

const (
	afterConntrack  = -199
	beforeClassify  = -120
	beforeInputIPVS = 97
)

func (r *ruleset) direct() {
	if !r.config.Tunnel4.On && !r.config.Tunnel6.On {
		return
	}
	input := r.base("direct-input", nftables.ChainTypeFilter, nftables.ChainHookInput, beforeInputIPVS)
	r.dropStrayErrors(input)
	if !r.tunnel().On {
		return
	}
	r.limitOpenConnections(input)
	r.sendWrapped()
	r.receiveWrapped()
	fromTunnel := cameIn(r.device().Name(), false)

	// The packet inherits the wrapped one's mark. With the masquerade bit, kube-proxy's
	// KUBE-FORWARD would accept it ahead of a policy engine's chains.
	unwrapped := r.chain("from-tunnel")
	unwrapped.add(ctState(establishedOrRelated), accept)
	unwrapped.add(ctState(expr.CtStateBitNEW), r.clearMark(), accept)
	unwrapped.add(drop)

	prerouting := r.base("direct-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, afterConntrack)
	prerouting.add(fromTunnel, goTo(unwrapped.name))
	prerouting.add(ctState(expr.CtStateBitINVALID), goTo(r.untrackOneWay().name))
	r.masqueradeFormerFlows(prerouting)

	deliver := r.base("direct-deliver", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, beforeClassify)
	deliver.add(fromTunnel, r.dnatByKey(append(r.loadDestination(), &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: r.wordsAfterAddr(2)}), DeliverTo))
	deliver.add(fromTunnel, drop)

	// A pod's wrapped packet would be masqueraded, and pass for this node's. As one rule, this would make nft 1.0 abort.
	wrapped := r.chain("tunnel-forward")
	wrapped.add(r.notFromNode(), clause{r.loadInnerDestination()[0], lookup(DirectAddrs)}, drop)
	forward := r.base("direct-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, afterFilter)
	forward.add(fromTunnel, accept)
	forward.add(r.isWrapped(), goTo(wrapped.name))

	postrouting := r.base("direct-postrouting", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, afterSNAT)
	postrouting.add(priorityIs(onlyForIPVS), drop)
	postrouting.add(tcpFlags(tcpSYN, tcpSYN), r.loadSource(), clause{lookup(Direct)}, r.clampMSS())
}

// toDirect matches a packet for a frontend that is direct, or still has connections from when it was.
func (r *ruleset) toDirect() []clause {
	return []clause{r.destinationIn(Direct), r.sent().has(r.loadDestination())}
}

// untrackOneWay keeps rules from dropping a connection that conntrack calls invalid for want of its replies.
// It cannot be done before conntrack: connections that were masqueraded, or that end on this node, need their entries.
func (r *ruleset) untrackOneWay() *chain {
	c := r.chain("direct-invalid")
	for _, pod := range r.fromInside() {
		c.add(pod, returnVerdict)
	}
	for _, match := range r.toDirect() {
		c.add(match, notrack)
	}
	c.add(protocolIs(r.icmp()), clause{r.loadAddr(r.destOffset), lookup(DirectAddrs)}, notrack)
	return c
}

// acceptOpenDirect spares the later segments of such a connection the verdicts on new ones.
func (r *ruleset) acceptOpenDirect(input *chain) {
	if r.tunnel().On {
		for _, match := range r.toDirect() {
			input.add(tcpFlags(tcpSYN, 0), match, accept)
		}
	}
}

// Values of a packet's priority, by which one rule tells another. They are in the block of classes that the kernel keeps for itself.
const (
	onlyForIPVS = 0xffff4950 + iota // a copy that is dropped on its way out
	newDirectFlow
)

// masqueradeFormerFlows is for a UDP flow from before the frontend was direct. After a pause it is new
// to conntrack, but IPVS still translates it, and another node's endpoint could not answer.
func (r *ruleset) masqueradeFormerFlows(prerouting *chain) {
	prerouting.add(protocolIs(ipvs.UDP), r.destinationIn(Direct), ctState(expr.CtStateBitNEW), lacksStatus(ipsConfirmed), changePriority(newDirectFlow))

	c := r.chain("direct-translated")
	c.add(changePriority(0))
	c.add(ctStatus(ipsDstNAT), returnVerdict) // an inside client's
	c.add(r.marker(), returnVerdict)
	c.add(masquerade)
	r.base("direct-masquerade", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, beforeSNAT-1).add(priorityIs(newDirectFlow), goTo(c.name))
}

// Any segment can have IPVS keep a connection for minutes or hours, so there is a limit. The burst is for another node's failure.
const resumedPerSecond, resumedInBurst = 2000, 200_000

// resume has IPVS take up a connection that began on another node, in the chain for what it has left unscheduled.
//
// IPVS schedules only a SYN, unless sloppy_tcp is set for every virtual server of the node. So it gets a copy
// of the segment with that flag, which is dropped on its way out, and then the segment again.
func (r *ruleset) resume(unscheduled *chain) {
	if !r.tunnel().On {
		return
	}
	c := r.chain("direct-resume")
	c.add(clause{&expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: resumedPerSecond, Unit: expr.LimitTimeSecond, Burst: resumedInBurst}}, drop)
	c.add(setTCPFlag(tcpSYN), changePriority(onlyForIPVS), r.dupToLoopback(), clearTCPFlag(tcpSYN), changePriority(0))
	r.limitResumed(c)
	c.add(r.dupToLoopback())
	c.add(drop)
	notAgain := notFromLoopback
	unscheduled.add(tcpFlags(tcpSYN|tcpRST, 0), notAgain, r.destinationIn(Direct), goTo(c.name))
}

// largestWrapped is a size of packet that, with our headers, still fits through an overlay on a network with the usual MTU.
const largestWrapped = 1340

// clampMSS lowers the segment size that a server announces, so that a client's segments need no path-MTU discovery.
func (f family) clampMSS() clause {
	const tcpHeader, optionMSS = 20, 2
	return clause{
		&expr.Immediate{Register: register, Data: binary.BigEndian.AppendUint16(nil, uint16(largestWrapped-f.headerLen-tcpHeader))},
		&expr.Exthdr{SourceRegister: register, Op: expr.ExthdrOpTcpopt, Type: optionMSS, Offset: 2, Len: 2},
	}
}
