package netfilter

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// An accept in our table does not overrule a drop in another. So while iptables' INPUT or FORWARD drops,
// it ends in a jump to xtables.AcceptChain, and the chains in this file decide which packets that accepts:
//
//	priority -1   our table gives a Service's packet the accept mark
//	priority  0   iptables: the neighbours' rules, then our accept, then the policy
//	priority  1   our table removes the accept mark, and puts back the bits that it covered
const (
	justBeforeFilter = -1
	justAfterFilter  = 1
)

// firewall is what those chains depend on. It covers both backends of iptables.
type firewall struct {
	inputDrops, forwardDrops bool
	// forwardContested is set while a neighbour keeps a rule behind our jump in FORWARD. See moves.
	forwardContested bool
}

// markingChains are the chains that give a packet the accept mark: always, if its
// destination is a frontend, and if its flow's original destination is one.
type markingChains struct{ always, byDestination, byFlow *chain }

func (r *ruleset) markAccepted() {
	if !r.firewall.inputDrops && !r.firewall.forwardDrops {
		return
	}
	var mark markingChains
	mark.always = r.setAcceptMark()
	mark.byDestination = r.chain("accept-by-destination")
	r.forFrontends(mark.byDestination, goTo(mark.always.name))
	mark.byFlow = r.markByFlow(mark)
	restore := r.restoreMark()

	around := func(name string, number *nftables.ChainHook) *chain {
		before := r.base("accept-"+name, nftables.ChainTypeFilter, number, justBeforeFilter)
		after := r.base("unmark-"+name, nftables.ChainTypeFilter, number, justAfterFilter)
		after.add(maskedIs(loadMark, xtables.PacketMarkMask, xtables.AcceptMark), goTo(restore.name))
		after.add(isFirstPacket, maskedIs(loadConnMark, xtables.ConnMarkMask, xtables.AcceptMark), changeConnMark(xtables.ConnMarkMask, 0))
		return before
	}
	if r.firewall.inputDrops {
		r.markInput(around("input", nftables.ChainHookInput), mark)
	}
	if r.firewall.forwardDrops {
		r.markForwarded(around("forward", nftables.ChainHookForward), mark)
	}
}

// markInput selects the packets that pass an INPUT policy of DROP. A request that
// IPVS forwards crosses INPUT, as it never did under kube-proxy's other modes.
func (r *ruleset) markInput(input *chain, mark markingChains) {
	if r.tunnel().On {
		// Only our rules give a packet this address. Its priority holds the endpoint's tag, so no bits are saved there.
		input.add(r.destinationIs(r.device().Addr()), changeMark(xtables.PacketMarkMask, xtables.AcceptMark), accept)
	}
	// The node's own flows have passed IPVS before they come here, and all are masqueraded. These are their replies,
	// and their requests to a host-network endpoint. markByFlow cannot judge them: other rules of ours rewrite some without NAT.
	input.add(isReply, isMasqueraded, goTo(mark.always.name))
	input.add(isReply, accept)
	input.add(isMasqueraded, cameIn("lo", false), goTo(mark.always.name))
	input.add(protocolIs(ipvs.TCP), r.in(kubeproxy.HealthCheck), goTo(mark.always.name))

	client := r.chain("accept-client")
	// Conntrack sends the later packets of a steered flow straight to its endpoint, which may be on the host network.
	client.add(statusIs(ipsDstNAT|ipsConfirmed, ipsDstNAT|ipsConfirmed), goTo(mark.byFlow.name))
	client.add(ctState(expr.CtStateBitRELATED), r.in(kubeproxy.Bound), goTo(mark.always.name))
	client.add(goTo(mark.byDestination.name))
	if r.config.AcceptOutside {
		input.add(goTo(client.name))
	} else {
		input.add(goTo(r.allPods("accept-pod", goTo(client.name)).name))
	}
}

// markForwarded selects the packets that pass a FORWARD policy of DROP. These are the replies of real servers, and the
// requests that IPVS does not forward: those that a DNAT sends to an endpoint, and those for another node's address.
func (r *ruleset) markForwarded(forward *chain, mark markingChains) {
	request := r.chain("accept-request")
	request.add(ctStatus(ipsDstNAT), goTo(mark.byFlow.name))
	request.add(r.destinationIn(Steered), goTo(mark.byDestination.name))

	// A helper, such as TFTP's, has expected this flow. No rule can ask whether it did so for a Service.
	forward.add(ctStatus(ipsExpected), goTo(mark.always.name))
	forward.add(isReply, goTo(mark.byFlow.name))
	if r.firewall.forwardContested {
		forward.add(ctStatus(ipsConfirmed), goTo(request.name))
	} else {
		forward.add(goTo(request.name))
	}
}

// markByFlow returns the chain that judges a packet by its flow's original destination. It takes replies, and requests after a DNAT.
//
// An ipset can be matched only against the packet itself. So the packet has that destination while the sets are
// searched, and then its own again, which conntrack knows too. No other rule sees the change, and no checksum needs mending.
func (r *ruleset) markByFlow(mark markingChains) *chain {
	setAddr := func(key expr.CtKey, direction uint32) clause {
		return clause{&expr.Ct{Key: key, Direction: direction, Register: register}, overwrite(r.loadAddr(r.destOffset))}
	}
	setPort := func(key expr.CtKey, direction uint32) clause {
		return clause{&expr.Ct{Key: key, Direction: direction, Register: register}, overwrite(loadPort(0))}
	}

	withPort := r.chain("accept-by-flow-port")
	withPort.add(setAddr(expr.CtKeyDST, originalTuple), setPort(expr.CtKeyPROTODST, originalTuple))
	withPort.add(jump(mark.byDestination.name))
	withPort.add(isReply, setAddr(expr.CtKeySRC, originalTuple), setPort(expr.CtKeyPROTOSRC, originalTuple), returnVerdict)
	withPort.add(setAddr(expr.CtKeySRC, replyTuple), setPort(expr.CtKeyPROTOSRC, replyTuple))

	// An ICMP error has no port to write, so the address alone decides.
	byAddress := r.chain("accept-by-address")
	byAddress.add(r.in(kubeproxy.Bound), goTo(mark.always.name))
	byAddress.add(r.toNodeAddress(), goTo(mark.always.name))
	icmpError := r.chain("accept-by-flow-address")
	icmpError.add(setAddr(expr.CtKeyDST, originalTuple))
	icmpError.add(jump(byAddress.name))
	icmpError.add(isReply, setAddr(expr.CtKeySRC, originalTuple), returnVerdict)
	icmpError.add(setAddr(expr.CtKeySRC, replyTuple))

	c := r.chain("accept-by-flow")
	for _, protocol := range protocols {
		c.add(protocolIs(protocol), goTo(withPort.name))
	}
	c.add(ctState(expr.CtStateBitRELATED), goTo(icmpError.name))
	return c
}

// The tuples of a flow, as expr.Ct names them. The library writes 32 bits in network order, of which the kernel reads the first byte.
const (
	originalTuple = 0
	replyTuple    = 1 << 24
)

// savedMark, in a packet's priority, says that the priority's other bits are those of the mark that the accept mark covers.
const savedMark = 0xffff4a00

// setAcceptMark returns the chain that marks a packet.
//
// A neighbour denies a flow at its first packet, and may do so by that packet's mark. So the first packet keeps its mark,
// and the accept mark goes into the connection's mark, if that is free. No other packet shares the connection yet.
func (r *ruleset) setAcceptMark() *chain {
	c := r.chain("set-accept-mark")
	c.add(isFirstPacket, clause{loadConnMark, compare(expr.CmpOpEq, native32(0))}, changeConnMark(xtables.ConnMarkMask, xtables.AcceptMark), returnVerdict)
	c.add(marked(xtables.PacketMarkMask), clause{loadMark, maskAndFlip(native32(xtables.PacketMarkMask), native32(savedMark)), setPriority})
	c.add(changeMark(xtables.PacketMarkMask, xtables.AcceptMark))
	return c
}

// restoreMark returns the chain that removes the accept mark from a packet. It writes only the
// covered bits, since neighbours set others inside the filter table. No expression joins two values, so each bit has a rule.
func (r *ruleset) restoreMark() *chain {
	bits := r.chain("restore-mark-bits")
	for bit := uint32(1); bit <= xtables.PacketMarkMask; bit <<= 1 {
		if bit&xtables.PacketMarkMask != 0 {
			bits.add(maskedIs(loadPriority, bit, bit), changeMark(bit, bit))
		}
	}
	bits.add(changePriority(0))

	c := r.chain("restore-mark")
	c.add(changeMark(xtables.PacketMarkMask, 0), maskedIs(loadPriority, ^uint32(xtables.PacketMarkMask), savedMark), goTo(bits.name))
	return c
}

var (
	loadMark      = &expr.Meta{Key: expr.MetaKeyMARK, Register: register}
	loadPriority  = &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: register}
	loadConnMark  = &expr.Ct{Key: expr.CtKeyMARK, Register: register}
	isFirstPacket = lacksStatus(ipsConfirmed)
	isMasqueraded = ctStatus(ipsSrcNAT)
)

// maskedIs matches a value of 32 bits that has, of the bits in mask, just those in set.
func maskedIs(load expr.Any, mask, set uint32) clause {
	return clause{load, maskAndFlip(native32(mask), native32(0)), compare(expr.CmpOpEq, native32(set))}
}

// changeConnMark clears the bits of mask in the connection's mark, then sets those of set.
func changeConnMark(mask, set uint32) clause {
	return clause{loadConnMark, maskAndFlip(native32(^mask), native32(set)), &expr.Ct{Key: expr.CtKeyMARK, Register: register, SourceRegister: true}}
}
