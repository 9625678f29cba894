package netfilter

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// An accept in our table does not overrule a drop in another table. So while iptables' INPUT or FORWARD drops by default, that chain
// has a jump to hostfirewall.AcceptChain, which accepts the packets that have our accept mark. The chains in this file set that mark:
//
//	priority -1   our table gives a Service's packet the accept mark
//	priority  0   iptables: other programs' rules, then our accept, then the policy
//	priority  1   our table removes the accept mark, and puts back the bits that it covered
const (
	justBeforeFilter = -1
	justAfterFilter  = 1
)

// markingChains are the chains that give a packet the accept mark. A frontend is an address, protocol and port of a Service.
// always marks every packet. byDestination marks a packet for a frontend.
// byFlow marks a packet of a flow whose original destination is a frontend.
type markingChains struct{ always, byDestination, byFlow *nft.Chain }

// markAccepted builds the chains that set the accept mark before iptables' filter table, and remove the mark afterwards.
// The chains exist only while INPUT or FORWARD drops by default.
func (r *Ruleset) markAccepted() {
	if !r.firewall.InputDrops && !r.firewall.ForwardDrops {
		return
	}
	var mark markingChains
	mark.always = r.setAcceptMark()
	mark.byDestination = r.Chain("accept-by-destination")
	r.forFrontends(mark.byDestination, nft.GoTo(mark.always.Name))
	mark.byFlow = r.markByFlow(mark)
	restore := r.restoreMark()

	around := func(name string, number *nftables.ChainHook) *nft.Chain {
		before := r.BaseChain("accept-"+name, nftables.ChainTypeFilter, number, justBeforeFilter)
		after := r.BaseChain("unmark-"+name, nftables.ChainTypeFilter, number, justAfterFilter)
		after.Add(nft.MaskedIs(nft.LoadMark, hostfirewall.PacketMarkMask, hostfirewall.AcceptMark), nft.GoTo(restore.Name))
		after.Add(isFirstPacket, nft.MaskedIs(nft.LoadConnMark, hostfirewall.ConnMarkMask, hostfirewall.AcceptMark), nft.ChangeConnMark(hostfirewall.ConnMarkMask, 0))
		return before
	}
	if r.firewall.InputDrops {
		r.markInput(around("input", nftables.ChainHookInput), mark)
	}
	if r.firewall.ForwardDrops {
		r.markForwarded(around("forward", nftables.ChainHookForward), mark)
	}
}

// markInput selects the packets that pass an INPUT policy of DROP. A request that
// IPVS forwards crosses INPUT, as it never did under kube-proxy's other modes.
func (r *Ruleset) markInput(input *nft.Chain, mark markingChains) {
	r.extend(BeforeInputFirewall, input)
	// The node's own flows have passed IPVS before they come here, and all are masqueraded. The next rules mark their replies, and their
	// requests to a host-network endpoint. markByFlow cannot judge these flows, because other rules of ours rewrite some of them without NAT.
	input.Add(nft.IsReply, isMasqueraded, nft.GoTo(mark.always.Name))
	input.Add(nft.IsReply, nft.Accept)
	input.Add(isMasqueraded, nft.CameIn("lo", false), nft.GoTo(mark.always.Name))
	input.Add(nft.ProtocolIs(ipvs.TCP), r.InIPSet(kubeproxy.HealthCheck), nft.GoTo(mark.always.Name))

	client := r.Chain("accept-client")
	r.extend(AcceptedClient, client)
	// A steered flow has a DNAT from its frontend to the ClusterIP. Conntrack sends the later packets of such a flow
	// straight to the endpoint, which may be on the host network.
	client.Add(nft.StatusIs(nft.StatusDstNAT|nft.StatusConfirmed, nft.StatusDstNAT|nft.StatusConfirmed), nft.GoTo(mark.byFlow.Name))
	client.Add(nft.CtState(expr.CtStateBitRELATED), r.InIPSet(kubeproxy.Bound), nft.GoTo(mark.always.Name))
	client.Add(nft.GoTo(mark.byDestination.Name))
	if r.config.AcceptOutside {
		input.Add(nft.GoTo(client.Name))
	} else {
		input.Add(nft.GoTo(r.podChain("accept-pod", allPods, nft.GoTo(client.Name)).Name))
	}
}

// markForwarded selects the packets that pass a FORWARD policy of DROP. These are the replies of real servers, and the
// requests that IPVS does not forward: those that a DNAT sends to an endpoint, and those for another node's address.
func (r *Ruleset) markForwarded(forward *nft.Chain, mark markingChains) {
	request := r.Chain("accept-request")
	request.Add(nft.CtStatus(nft.StatusDstNAT), nft.GoTo(mark.byFlow.Name))
	r.ForDestinationsIn(request, Steered, nft.GoTo(mark.byDestination.Name))

	// A helper, such as TFTP's, has expected this flow. No rule can ask whether it did so for a Service.
	forward.Add(nft.CtStatus(nft.StatusExpected), nft.GoTo(mark.always.Name))
	forward.Add(nft.IsReply, nft.GoTo(mark.byFlow.Name))
	if r.firewall.ForwardContested {
		forward.Add(nft.CtStatus(nft.StatusConfirmed), nft.GoTo(request.Name))
	} else {
		forward.Add(nft.GoTo(request.Name))
	}
}

// markByFlow returns the chain that marks a packet if its flow's original destination is a frontend. It is for replies, and for requests after a DNAT.
//
// An ipset can be matched only against the packet itself. So the chain writes the original destination into the packet, searches the sets,
// and restores the packet's destination from conntrack. No other rule sees the change, and no checksum needs correcting.
func (r *Ruleset) markByFlow(mark markingChains) *nft.Chain {
	addr := *r.LoadAddr(r.DestOffset)
	port := *nft.LoadPort(0)

	withPort := r.Chain("accept-by-flow-port")
	withPort.Add(writeFromFlow(addr, expr.CtKeyDST, originalTuple), writeFromFlow(port, expr.CtKeyPROTODST, originalTuple))
	withPort.Add(nft.Jump(mark.byDestination.Name))
	withPort.Add(nft.IsReply, writeFromFlow(addr, expr.CtKeySRC, originalTuple), writeFromFlow(port, expr.CtKeyPROTOSRC, originalTuple), nft.Return)
	withPort.Add(writeFromFlow(addr, expr.CtKeySRC, replyTuple), writeFromFlow(port, expr.CtKeyPROTOSRC, replyTuple))

	// An ICMP error has no port to overwrite, so the flow's original destination address alone decides.
	byAddress := r.Chain("accept-by-address")
	byAddress.Add(r.InIPSet(kubeproxy.Bound), nft.GoTo(mark.always.Name))
	byAddress.Add(r.toNodeAddress(), nft.GoTo(mark.always.Name))
	icmpError := r.Chain("accept-by-flow-address")
	icmpError.Add(writeFromFlow(addr, expr.CtKeyDST, originalTuple))
	icmpError.Add(nft.Jump(byAddress.Name))
	icmpError.Add(nft.IsReply, writeFromFlow(addr, expr.CtKeySRC, originalTuple), nft.Return)
	icmpError.Add(writeFromFlow(addr, expr.CtKeySRC, replyTuple))

	c := r.Chain("accept-by-flow")
	for _, protocol := range protocols {
		c.Add(nft.ProtocolIs(protocol), nft.GoTo(withPort.Name))
	}
	c.Add(nft.CtState(expr.CtStateBitRELATED), nft.GoTo(icmpError.Name))
	return c
}

// writeFromFlow overwrites a field of the packet with an address or a port from one of its flow's tuples. It corrects no checksum.
func writeFromFlow(field expr.Payload, key expr.CtKey, tuple uint32) nft.Clause {
	return nft.Clause{&expr.Ct{Key: key, Direction: tuple, Register: nft.Register}, nft.Overwrite(&field)}
}

// The tuples of a flow, as values for expr.Ct.Direction. google/nftables writes 32 bits in network order, but nft_ct_get_init reads only the first byte.
const (
	originalTuple = 0
	replyTuple    = 1 << 24
)

// savedMark in a packet's priority says that the priority also holds saved bits of the packet's mark: those in PacketMarkMask, which the accept mark overwrites.
const savedMark = 0xffff4a00

// setAcceptMark returns the chain that gives a packet the accept mark.
//
// Another program's rule denies a flow at its first packet, and may do so by that packet's mark. So if the connection's mark is zero,
// a first packet keeps its own mark, and the accept mark goes into the connection's mark. No other packet shares the connection yet.
// In all other cases the accept mark goes into the packet's mark. If that overwrites any set bit, the packet's priority saves the bits.
func (r *Ruleset) setAcceptMark() *nft.Chain {
	c := r.Chain(acceptMarkChain)
	c.Add(isFirstPacket, nft.Clause{nft.LoadConnMark, nft.Compare(expr.CmpOpEq, nft.Native32(0))}, nft.ChangeConnMark(hostfirewall.ConnMarkMask, hostfirewall.AcceptMark), nft.Return)
	c.Add(nft.Marked(hostfirewall.PacketMarkMask), nft.Clause{nft.LoadMark, nft.MaskAndFlip(nft.Native32(hostfirewall.PacketMarkMask), nft.Native32(savedMark)), nft.SetPriority})
	c.Add(nft.ChangeMark(hostfirewall.PacketMarkMask, hostfirewall.AcceptMark))
	return c
}

// restoreMark returns the chain that removes the accept mark from a packet, and restores the bits that it had overwritten. It writes
// only those bits, as other programs set others inside the filter table. No expression combines two values, so each bit has a rule.
func (r *Ruleset) restoreMark() *nft.Chain {
	bits := r.Chain("restore-mark-bits")
	for bit := uint32(1); bit <= hostfirewall.PacketMarkMask; bit <<= 1 {
		if bit&hostfirewall.PacketMarkMask != 0 {
			bits.Add(nft.MaskedIs(nft.LoadPriority, bit, bit), nft.ChangeMark(bit, bit))
		}
	}
	bits.Add(nft.ChangePriority(0))

	c := r.Chain("restore-mark")
	c.Add(nft.ChangeMark(hostfirewall.PacketMarkMask, 0), nft.MaskedIs(nft.LoadPriority, ^uint32(hostfirewall.PacketMarkMask), savedMark), nft.GoTo(bits.Name))
	return c
}

const acceptMarkChain = "set-accept-mark"

// MarkAccepted gives a packet the accept mark as a Service's packet gets it, and ends the chain. The bits of the packet's mark
// that the accept mark covers are restored afterwards. It is for rules at BeforeInputFirewall and AcceptedClient.
func MarkAccepted() nft.Clause { return nft.GoTo(acceptMarkChain) }

// PassInputFirewall gives a packet the accept mark and ends the chain. It is for rules at BeforeInputFirewall.
// The bits of the packet's mark that the accept mark covers are lost, and the packet's priority stays as it is.
func PassInputFirewall() nft.Clause {
	return slices.Concat(nft.ChangeMark(hostfirewall.PacketMarkMask, hostfirewall.AcceptMark), nft.Accept)
}

var (
	isFirstPacket = nft.LacksStatus(nft.StatusConfirmed)
	isMasqueraded = nft.CtStatus(nft.StatusSrcNAT)
)
