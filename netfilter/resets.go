package netfilter

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A steered flow has a DNAT from another address of a Service to its ClusterIP. After the first packet, conntrack sends the client's
// packets straight to the real server. IPVS would miss the client's reset, and count the
// connection as established until its timeout. So IPVS gets a copy of the reset,
// and in SCTP of the client's ABORT or SHUTDOWN. The same holds for a flow that has a DNAT to a target port.
//
// The reset itself is never redirected. No rule can ask whether IPVS knows the
// connection, and it does not if the DNAT was kube-proxy's or came from Client.Bypass.

// copied matches the packets of which IPVS gets a copy.
var copied = []nft.Clause{nft.AnyReset, abortOrShutdown}

const copyResetChain = "copy-reset"

// copyResets appends a rule to each of the chains, which must run before DNAT. The rule gives IPVS a copy of a steered flow's reset.
// It must precede the rule that accepts established flows. No rule is added if the kernel cannot copy a packet.
func (r *Ruleset) copyResets(chains ...*nft.Chain) {
	if r.copier == cannotCopy {
		return
	}
	copies := r.Chain(copyResetChain)
	copyIt := slices.Concat(r.setMasqueradeMark(), r.CopyToLoopback(), r.ClearMasqueradeMark())
	copies.Add(r.DestinationIn(Steered), copyIt, nft.Return)
	r.forRanges(copies, r.rangeIn(Steered), copyIt, nft.Return)
	if r.needs().TargetPorts {
		copies.Add(r.LoadDestination(), TargetPorts.hasKey(r.Family), copyIt)
	}
	// Every packet of a flow with a DNAT passes this chain.
	ifReset := r.Chain("copy-if-reset")
	for _, end := range copied {
		ifReset.Add(end, nft.GoTo(copies.Name))
	}
	for _, c := range chains {
		c.Add(nft.CtStatus(nft.StatusDstNAT), nft.Jump(ifReset.Name))
	}
}

// steerResetCopies gives the copy of a reset the destination that our DNAT gave its flow. The output hook runs the chain c ahead of IPVS.
//
// The copy is dropped when it comes to c a second time: on its way to the real server, or in the input hook if IPVS has not forwarded it.
// A copy is untracked and has the masquerade mark. Another program's packets, such as WireGuard's, may look the same.
// So only the kinds of packet that we copy are dropped.
func (r *Ruleset) steerResetCopies(c *nft.Chain) {
	if r.copier == cannotCopy {
		return
	}
	steer := r.Chain("steer-reset-copy")
	var translations []nft.Clause
	if r.needs().TargetPorts {
		translations = append(translations, setDestinationBy(r.Family, SteerToTargetPorts), setDestinationBy(r.Family, TargetPorts))
	}
	translations = append(translations, r.steeredCopies()...)
	for _, end := range copied {
		for _, translate := range translations {
			steer.Add(end, translate, nft.Accept)
		}
		steer.Add(end, nft.Drop)
	}
	c.Add(nft.CtState(expr.CtStateBitUNTRACKED), nft.Marked(r.masqueradeBit()), nft.Jump(steer.Name))
}

// The type of an SCTP packet's first chunk, by which IPVS follows an association.
const (
	sctpChunkTypeOffset = 12
	sctpInit            = 1
	sctpAbort           = 6
	sctpShutdown        = 7
)

var abortOrShutdown = append(nft.ProtocolIs(ipvs.SCTP),
	&expr.Payload{DestRegister: nft.Register, Base: expr.PayloadBaseTransportHeader, Offset: sctpChunkTypeOffset, Len: 1},
	nft.Compare(expr.CmpOpGte, []byte{sctpAbort}), nft.Compare(expr.CmpOpLte, []byte{sctpShutdown}))

// setDestinationBy rewrites a packet's destination to the value that a map has for it, without NAT.
// The transport checksum becomes wrong, so the packet must never be delivered.
func setDestinationBy(f nft.Family, set Set) nft.Clause {
	return rewriteDestination(f, set, nft.IPChecksum)
}

// SteerDatagramsWithoutNAT adds rules that address a UDP datagram for a frontend in the set to that frontend's
// target in SteerTo, and accept it. Conntrack does not learn of that.
func (r *Ruleset) SteerDatagramsWithoutNAT(c *nft.Chain, set Set) {
	isUDP := nft.ProtocolIs(ipvs.UDP)
	r.forRanges(c, isUDP, r.rangeIn(set), r.loadClusterIP(), nft.Clause{r.WriteAddr(r.DestOffset, nft.Register, nft.AllChecksums)}, nft.Accept)
	c.Add(isUDP, r.DestinationIn(set), rewriteDestination(r.Family, SteerTo, nft.AllChecksums), nft.Accept)
}

// rewriteDestination writes the address and port that a map has for the packet's destination. AllChecksums is only for UDP.
func rewriteDestination(f nft.Family, set Set, correct nft.Checksums) nft.Clause {
	addr := f.WordsAfterAddr(2) // the first register after the key
	port := addr + f.AddrLen/4
	setAddr := f.WriteAddr(f.DestOffset, addr, correct)
	setPort := nft.Overwrite(nft.LoadPort(0))
	setPort.SourceRegister = port
	if correct == nft.AllChecksums {
		setPort = nft.WriteUDPPort(port)
	}
	// The second lookup fills both registers. Without the first lookup, nft could not list a rule that reads the port's register.
	return append(f.LoadDestination(), set.loadValue(port), set.loadValue(addr), setAddr, setPort)
}
