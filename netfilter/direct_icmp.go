package netfilter

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// A router's ICMP error about a direct connection can come to any node, since equal-cost routing
// goes by the router's address. So a node with a tunnel has net.ipv4.vs.schedule_icmp set: IPVS picks
// a real server for an error about a connection that it does not know, by the packet that the error quotes.
//
// That setting holds for every virtual server, in both families. Anyone who can reach the node could
// then send errors to the pods behind a ClusterIP or behind source ranges, and fill affinity tables.

// icmpHeaderLen is where the quoted packet starts, in both families.
const icmpHeaderLen = 8

func (f family) icmp() ipvs.Protocol {
	if f == ipv6 {
		return unix.IPPROTO_ICMPV6
	}
	return unix.IPPROTO_ICMP
}

func (f family) icmpType(op expr.CmpOp, number byte) clause {
	load := &expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Len: 1}
	return append(protocolIs(f.icmp()), load, compare(op, []byte{number}))
}

// icmpErrors returns a match for each kind of error that IPVS handles.
func (f family) icmpErrors() []clause {
	const unreachable, sourceQuench, timeExceeded, firstInformational6 = 3, 4, 11, 128
	if f == ipv6 {
		return []clause{f.icmpType(expr.CmpOpLt, firstInformational6)}
	}
	return []clause{f.icmpType(expr.CmpOpEq, unreachable), f.icmpType(expr.CmpOpEq, sourceQuench), f.icmpType(expr.CmpOpEq, timeExceeded)}
}

// loadQuoted loads a field of the packet that an ICMP error quotes.
func loadQuoted(into, offset, length uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: icmpHeaderLen + offset, Len: length}
}

// dropStrayErrors drops an error that quotes a bound address but no flow of conntrack's,
// unless that address is direct. Without schedule_icmp, IPVS and the node would both ignore it.
func (r *ruleset) dropStrayErrors(beforeIPVS *chain) {
	quotedSource := loadQuoted(register, r.sourceOffset, r.addrLen)
	stray := r.chain("stray-icmp-error")
	quotedFrontend := clause{quotedSource, loadQuoted(r.wordsAfterAddr(0), r.protocolOffset, 1), loadQuoted(r.wordsAfterAddr(1), r.headerLen, 2)}
	if r.tunnel().On {
		stray.add(clause{quotedSource, lookup(DirectAddrs)}, accept)
		stray.add(r.sent().has(quotedFrontend), accept)
	}
	stray.add(quotedFrontend, clause{lookup(Guarded)}, drop) // its address may be one of the node's own
	// IPVS goes by the quoted source, but an ipset matches only the outer header.
	// A true error is addressed to the quoted source, so this rule changes only a forged one.
	stray.add(clause{quotedSource, r.writeAddr(r.destOffset, register)})
	stray.add(r.in(kubeproxy.Bound), drop)

	unrelated := r.chain("unrelated-icmp")
	for _, isError := range r.icmpErrors() {
		unrelated.add(isError, goTo(stray.name))
	}
	beforeIPVS.add(protocolIs(r.icmp()), ctState(expr.CtStateBitINVALID|expr.CtStateBitUNTRACKED), goTo(unrelated.name))
}

// writeAddr writes an address from a register. It mends only IPv4's own checksum.
func (f family) writeAddr(offset, from uint32) *expr.Payload {
	field := overwrite(f.loadAddr(offset))
	field.SourceRegister = from
	if f == ipv4 {
		field.CsumType = expr.CsumTypeInet
		field.CsumOffset = ipChecksumOffset
	}
	return field
}
