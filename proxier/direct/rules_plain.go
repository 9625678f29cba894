package direct

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// This file has the rules for the plain packets of direct server return: those without a tunnel header. rules_wrapped.go has
// the rules for the wrapped packets, which have that header. A frontend is a Service's address, port and protocol.

const (
	afterConntrack  = -199
	beforeClassify  = -120
	beforeInputIPVS = 97
)

// addChains adds the base chains. A family without a tunnel gets only the rules against stray ICMP errors.
func (r directRuleset) addChains() {
	input := r.BaseChain("direct-input", nftables.ChainTypeFilter, nftables.ChainHookInput, beforeInputIPVS)
	r.dropStrayErrors(input)
	if !r.tunnel.On {
		return
	}
	r.limitOpenConnections(input)
	r.sendWrapped()
	r.receiveWrapped()
	fromTunnel := nft.CameIn(r.device().Name(), false)

	// An unwrapped packet inherits the mark of the outer packet. If that had the masquerade bit,
	// kube-proxy's KUBE-FORWARD would accept the packet ahead of a policy engine's chains.
	unwrapped := r.Chain("from-tunnel")
	unwrapped.Add(nft.CtState(nft.EstablishedOrRelated), nft.Accept)
	unwrapped.Add(nft.CtState(expr.CtStateBitNEW), r.ClearMasqueradeMark(), nft.Accept)
	unwrapped.Add(r.DropAs(netfilter.DirectReturn))

	prerouting := r.BaseChain("direct-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, afterConntrack)
	prerouting.Add(fromTunnel, nft.GoTo(unwrapped.Name))
	prerouting.Add(nft.CtState(expr.CtStateBitINVALID), nft.GoTo(r.untrackOneWay().Name))
	r.masqueradeFormerFlows(prerouting)

	deliver := r.BaseChain("direct-deliver", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, beforeClassify)
	deliver.Add(fromTunnel, r.DNATByKey(append(r.LoadDestination(), &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: r.WordsAfterAddr(2)}), DeliverTo))
	deliver.Add(fromTunnel, r.DropAs(netfilter.DirectReturn))

	// Drop what a pod has wrapped: it would be masqueraded, and other nodes would trust it as this node's.
	// The test takes two rules, because nft 1.0 aborts on listing it as one.
	wrapped := r.Chain("tunnel-forward")
	wrapped.Add(notFromNode(r.Family), nft.Clause{r.loadInnerDestination()[0], Addresses.Lookup()}, r.DropAs(netfilter.DirectReturn))
	forward := r.BaseChain("direct-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nft.AfterFilter)
	forward.Add(fromTunnel, nft.Accept)
	forward.Add(r.isWrapped(), nft.GoTo(wrapped.Name))

	postrouting := r.BaseChain("direct-postrouting", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nft.AfterSNAT)
	postrouting.Add(nft.PriorityIs(onlyForIPVS), nft.Drop)
	postrouting.Add(nft.TCPFlags(nft.SYN, nft.SYN), r.LoadSource(), nft.Clause{Frontends.Lookup()}, clampMSS(r.Family))
}

// toDirect matches a packet for a frontend that is direct, or still has connections from when it was.
func (r directRuleset) toDirect() []nft.Clause {
	return []nft.Clause{r.DestinationIn(Frontends), sentSet(r.Family).Has(r.LoadDestination())}
}

// untrackOneWay returns a chain that marks a direct connection's invalid packets as untracked, so that no rule drops them.
// Packets from pods stay invalid. Invalid ICMP packets to a direct address become untracked too. Conntrack calls them
// invalid because the replies do not pass this node (nf_conntrack_tcp_packet). The chain must run after conntrack:
// connections that were masqueraded, or that end on this node, need their entries.
func (r directRuleset) untrackOneWay() *nft.Chain {
	c := r.Chain("direct-invalid")
	for _, pod := range r.FromInside() {
		c.Add(pod, nft.Return)
	}
	for _, match := range r.toDirect() {
		c.Add(match, nft.Notrack)
	}
	c.Add(nft.ProtocolIs(r.ICMP()), nft.Clause{r.LoadAddr(r.DestOffset), Addresses.Lookup()}, nft.Notrack)
	return c
}

// Values of a packet's priority, by which one rule marks the packet for a later rule.
// They are traffic classes with the major number 0xffff, which the kernel reserves, so no queue uses them.
const (
	onlyForIPVS = 0xffff4950 + iota // a copy that is dropped on its way out
	newDirectFlow
)

// masqueradeFormerFlows masquerades a UDP flow that began before its frontend became direct. After a pause, conntrack sees
// such a flow as new, but IPVS still translates it by its old entry. Unmasqueraded, it would get no answer from another
// node's endpoint. Two kinds of flow are left alone: a flow that DNAT has redirected, and a flow to an endpoint on this
// node, which HasMarker matches.
func (r directRuleset) masqueradeFormerFlows(prerouting *nft.Chain) {
	prerouting.Add(nft.ProtocolIs(ipvs.UDP), r.DestinationIn(Frontends), nft.CtState(expr.CtStateBitNEW), nft.LacksStatus(nft.StatusConfirmed), nft.ChangePriority(newDirectFlow))

	c := r.Chain("direct-translated")
	c.Add(nft.ChangePriority(0))
	c.Add(nft.CtStatus(nft.StatusDstNAT), nft.Return) // DNAT has redirected a pod's flow to the ClusterIP
	c.Add(r.HasMarker(), nft.Return)
	c.Add(nft.Masquerade)
	r.BaseChain("direct-masquerade", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nft.BeforeSNAT-1).Add(nft.PriorityIs(newDirectFlow), nft.GoTo(c.Name))
}

// The rate at which connections are resumed is limited, because any forged segment makes IPVS keep an entry for minutes or hours.
// The burst is large enough for the connections that arrive when another node fails.
const resumedPerSecond, resumedInBurst = 2000, 200_000

// resume makes IPVS create an entry for an open TCP connection that it does not know, such as one that began on another
// node. Segments beyond the rate limit are dropped. unscheduled is the chain for packets that IPVS has not forwarded.
//
// tcp_conn_schedule picks a real server only for a SYN, unless sloppy_tcp is set for every virtual server of the node.
// So IPVS first gets a copy of the segment with the flag SYN, which is dropped on its way out. Then IPVS gets the unchanged segment again.
func (r directRuleset) resume(unscheduled *nft.Chain) {
	c := r.Chain("direct-resume")
	c.Add(nft.Clause{&expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: resumedPerSecond, Unit: expr.LimitTimeSecond, Burst: resumedInBurst}}, r.DropAs(netfilter.DirectReturn))
	c.Add(setTCPFlag(nft.SYN), nft.ChangePriority(onlyForIPVS), r.CopyToLoopback(), clearTCPFlag(nft.SYN), nft.ChangePriority(0))
	r.limitResumed(c)
	c.Add(r.CopyToLoopback())
	c.Add(nft.Drop)
	notAgain := nft.NotFromLoopback // the copies come in on lo
	unscheduled.Add(nft.TCPFlags(nft.SYN|nft.RST, 0), notAgain, r.DestinationIn(Frontends), nft.GoTo(c.Name))
}

// largestWrapped is a size of packet that, with our headers, still fits through an overlay on a network with the usual MTU.
const largestWrapped = 1340

// clampMSS lowers the segment size that a server announces, so that a client's segments need no path-MTU discovery.
func clampMSS(f nft.Family) nft.Clause {
	const tcpHeader, optionMSS = 20, 2
	return nft.Clause{
		&expr.Immediate{Register: nft.Register, Data: binary.BigEndian.AppendUint16(nil, uint16(largestWrapped-f.HeaderLen-tcpHeader))},
		&expr.Exthdr{SourceRegister: nft.Register, Op: expr.ExthdrOpTcpopt, Type: optionMSS, Offset: 2, Len: 2},
	}
}
