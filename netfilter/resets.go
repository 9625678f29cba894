package netfilter

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// After the first packet of a steered flow, conntrack sends the client's packets
// straight to the real server. IPVS would miss the client's reset, and count the
// connection as established until its timeout. So IPVS gets a copy of the reset,
// and in SCTP of the client's ABORT or SHUTDOWN.
//
// The reset itself is never redirected. No rule can ask whether IPVS knows the
// connection, and it does not if the DNAT was kube-proxy's or a bypass's.

// copied matches the packets of which IPVS gets a copy.
var copied = []clause{anyReset, abortOrShutdown}

const copyResetChain = "copy-reset"

// copyResets puts a rule in the guard's chains, which run before DNAT: behind their
// accept of flows without a DNAT, and ahead of that of other established flows.
func (r *ruleset) copyResets(chains ...*chain) {
	if r.copier == cannotCopy {
		return
	}
	copies := r.chain(copyResetChain)
	for _, end := range copied {
		copies.add(end, r.destinationIn(Steered), r.setMark(), r.dupToLoopback(), r.clearMark())
	}
	for _, c := range chains {
		c.rules = slices.Insert(c.rules, 1, slices.Concat(ctStatus(ipsDstNAT), jump(copies.name)))
	}
}

// steerResetCopies gives a copy the ClusterIP as its destination, in a chain that the
// output hook runs ahead of IPVS. The copy is dropped when it comes to that chain
// again: on its way to the real server or, if IPVS has left it alone, in the input hook.
// A copy is untracked and has our mark, but so may a neighbour's packets, such as
// WireGuard's. Those of a kind that we do not copy return.
func (r *ruleset) steerResetCopies(c *chain) {
	if r.copier == cannotCopy {
		return
	}
	steer := r.chain("steer-reset-copy")
	for _, end := range copied {
		steer.add(end, r.setDestinationBy(SteerTo), accept)
		steer.add(end, drop)
	}
	c.add(ctState(expr.CtStateBitUNTRACKED), marked(r.bit()), jump(steer.name))
}

var anyReset = append(protocolIs(ipvs.TCP), loadTCPFlags(), maskAndFlip([]byte{tcpRST}, []byte{0}), compare(expr.CmpOpNeq, []byte{0}))

// The type of an SCTP packet's first chunk, by which IPVS follows an association.
const (
	sctpChunkTypeOffset = 12
	sctpAbort           = 6
	sctpShutdown        = 7
)

var abortOrShutdown = append(protocolIs(ipvs.SCTP),
	&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: sctpChunkTypeOffset, Len: 1},
	compare(expr.CmpOpGte, []byte{sctpAbort}), compare(expr.CmpOpLte, []byte{sctpShutdown}))

// setDestinationBy rewrites a destination that is in a map, without NAT. It
// leaves the transport checksum wrong, so the packet must never be delivered.
func (f family) setDestinationBy(set Set) clause {
	addr := f.wordsAfterAddr(2) // the first register after the key
	port := addr + f.addrLen/4
	into := func(register uint32) *expr.Lookup {
		target := lookup(set)
		target.DestRegister = register
		target.IsDestRegSet = true
		return target
	}
	setAddr := f.loadAddr(f.destOffset)
	setPort := loadPort(0)
	setAddr.OperationType = expr.PayloadWrite
	setAddr.DestRegister = 0
	setAddr.SourceRegister = addr
	setPort.OperationType = expr.PayloadWrite
	setPort.SourceRegister = port
	if f == ipv4 {
		setAddr.CsumType = expr.CsumTypeInet
		setAddr.CsumOffset = ipChecksumOffset
	}
	// The second lookup fills both registers. Without the first, nft could not list a rule that reads the port's.
	return append(f.loadDestination(), into(port), into(addr), setAddr, setPort)
}
