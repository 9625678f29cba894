package netfilter

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// The kernel fragments the node's own IPv6 datagram only after IPVS has seen it, and IPVS refuses a
// whole IPv6 packet that is larger than the path to the real server (__mtu_check_toobig_v6).
// So such a datagram must go round IPVS, to the real server that IPVS would have picked.
// No rule can ask IPVS for that, but IPVS gives it away when it translates an ICMP error:
//
//  1. IPVS gets a copy of the datagram. It picks a real server, and answers "packet too big".
//  2. A rule swaps the two ends of the packet that this error quotes. The error now looks like the
//     client's error about a reply, so IPVS sends it to the real server.
//  3. A rule notes the error's new destination in a map, and drops the error.
//  4. The datagram itself is sent there: by DNAT if it is its flow's first, or else by a plain rewrite.
//
// All of this happens inside the client's call of send. A copy that fits the path is dropped.

// Offsets in an IPv6 header and a UDP header.
const (
	ip6PayloadLengthOffset = 4
	udpLengthOffset        = 4
	udpChecksumOffset      = 6
	udpHeaderLen           = 8
)

const (
	// smallDatagram6 is a payload length that every IPv6 path carries.
	smallDatagram6 = 1280 - 40
	icmpv6TooBig   = 2
)

// A copy has one of these values as its UDP length. No real datagram is that short.
const (
	copyOfFirst = 1
	copyOfLater = 2
	// copyPrepared is added to the others before IPVS sees the copy.
	copyPrepared = 4
)

// A prepared copy has its first destination at the start of its payload, where IPVS does not change it.
const (
	savedAddrOffset = udpHeaderLen
	savedPortOffset = savedAddrOffset + 16
)

// pickedServers maps a flow to its real server. An element is never renewed,
// so IPVS gets a copy, and restarts the flow's timer, once in each timeout.
func (f family) pickedServers() dynamicSet {
	target := nftables.MustConcatSetType(f.addrType(), nftables.TypeInetService)
	return dynamicSet{name: "large-datagram-to", key: f.flowKeyType(), data: target, size: 1 << 16, timeout: time.Second}
}

func (r *ruleset) redirectsLargeDatagrams() bool { return r.family == ipv6 && r.copier != cannotCopy }

var isLargeDatagram6 = append(protocolIs(ipvs.UDP),
	&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: ip6PayloadLengthOffset, Len: 2},
	compare(expr.CmpOpGt, binary.BigEndian.AppendUint16(nil, smallDatagram6)))

var isDatagramCopy = slices.Concat(ctState(expr.CtStateBitUNTRACKED), udpLength(expr.CmpOpLt, udpHeaderLen))

// redirectFirstDatagram has steps 1 and 4, in the NAT chain for the node's own packets to a frontend.
func (r *ruleset) redirectFirstDatagram(fromNode *chain) {
	if !r.redirectsLargeDatagrams() {
		return
	}
	first := r.chain("large-datagram-first")
	first.add(r.copyDatagram(copyOfFirst))
	first.add(protocolIs(ipvs.UDP), r.loadFlow(), clause{
		r.lookUpPicked(register),
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(r.nft), RegAddrMin: register, RegProtoMin: r.wordsAfterAddr(0)},
	})
	fromNode.add(isLargeDatagram6, jump(first.name))
}

// redirectLaterDatagrams has all four steps for a flow that IPVS already knows, and steps 2 and 3 for a new flow.
// The chain output runs just ahead of IPVS.
func (r *ruleset) redirectLaterDatagrams(output, noEndpoints *chain) {
	if !r.redirectsLargeDatagrams() {
		return
	}
	output.hook.kind = nftables.ChainTypeRoute // a datagram with a new destination needs a new route

	later := r.chain("large-datagram-later")
	later.add(ctState(expr.CtStateBitNEW), jump(noEndpoints.name))
	later.add(r.sendToPicked(), accept)
	later.add(r.copyDatagram(copyOfLater))
	later.add(r.sendToPicked(), accept)

	toFrontend := r.chain("large-datagram-to-frontend")
	r.forFrontends(toFrontend, goTo(later.name))

	large := r.chain("large-datagram")
	large.add(isDatagramCopy, goTo(r.datagramCopies().name))
	large.add(goesOut(loopbackIndex), statusIs(ipsConfirmed|ipsDstNAT, ipsConfirmed), goTo(toFrontend.name))

	output.add(isLargeDatagram6, jump(large.name))
	output.add(r.icmpType(expr.CmpOpEq, icmpv6TooBig), r.quotesDatagramCopy(), goTo(r.datagramErrors().name))
}

// dropDatagramCopies is for a copy whose real server is on this node. It also keeps
// a forged copy from IPVS, whose error would put the forger's values in the map.
func (r *ruleset) dropDatagramCopies(input *chain) {
	if r.redirectsLargeDatagrams() {
		input.add(protocolIs(ipvs.UDP), hasPreparedLength(0), drop)
	}
}

// datagramCopies sees a copy on its way to IPVS, and again if IPVS has sent it on.
func (r *ruleset) datagramCopies() *chain {
	c := r.chain("large-datagram-copy")

	// The datagram fits the path. A flow's first is left to IPVS. Noting a later one saves a copy of each.
	ends := r.loadEnds(r.loadAddr(r.sourceOffset), loadSourcePort(0), r.loadAddr(r.destOffset), loadPort(0), 0)
	c.add(udpLength(expr.CmpOpEq, copyOfLater+copyPrepared), ends, r.notePicked())
	c.add(udpLength(expr.CmpOpGt, copyPrepared), drop)

	c.add(protocolIs(ipvs.UDP), clause{
		r.loadAddr(r.destOffset), overwrite(loadTransport(0, savedAddrOffset, r.addrLen)),
		loadPort(register), overwrite(loadTransport(0, savedPortOffset, 2)),
	})
	c.add(udpLength(expr.CmpOpEq, copyOfLater), setUDPLength(copyOfLater+copyPrepared), accept)
	c.add(protocolIs(ipvs.UDP), setUDPLength(copyOfFirst+copyPrepared), r.setDestinationBy(SteerTo))
	return c
}

func (f family) quotesDatagramCopy() clause {
	isUDP := clause{loadQuoted(register, f.protocolOffset, 1), compare(expr.CmpOpEq, []byte{byte(ipvs.UDP)})}
	return slices.Concat(isUDP, hasPreparedLength(icmpHeaderLen+f.headerLen))
}

// hasPreparedLength matches a prepared copy whose UDP header lies at an offset from the transport header.
func hasPreparedLength(udpOffset uint32) clause {
	return clause{
		loadTransport(register, udpOffset+udpLengthOffset, 2),
		compare(expr.CmpOpGte, binary.BigEndian.AppendUint16(nil, copyOfFirst+copyPrepared)),
		compare(expr.CmpOpLte, binary.BigEndian.AppendUint16(nil, copyOfLater+copyPrepared)),
	}
}

// datagramErrors has steps 2 and 3. IPVS addresses its error to this node, and the translated one to another host.
func (r *ruleset) datagramErrors() *chain {
	source := func() *expr.Payload { return loadQuoted(0, r.sourceOffset, r.addrLen) }
	destination := func() *expr.Payload { return loadQuoted(0, r.destOffset, r.addrLen) }
	sourcePort := func() *expr.Payload { return loadQuoted(0, r.headerLen, 2) }
	destinationPort := func() *expr.Payload { return loadQuoted(0, r.headerLen+2, 2) }

	c := r.chain("large-datagram-error")
	c.add(goesOut(loopbackIndex), r.swap(source(), destination()), r.swap(sourcePort(), destinationPort()), accept)
	c.add(r.loadEnds(destination(), destinationPort(), source(), sourcePort(), icmpHeaderLen+r.headerLen), r.notePicked())
	c.add(drop)
	return c
}

// swap exchanges two fields of one size, which changes no checksum.
func (f family) swap(a, b *expr.Payload) clause {
	loadA := *a
	loadB := *b
	loadA.DestRegister = register
	loadB.DestRegister = f.wordsAfterAddr(0)
	overwrite(a).SourceRegister = loadB.DestRegister
	return clause{&loadA, &loadB, a, overwrite(b)}
}

// loadEnds loads a key and a value of pickedServers, from a copy whose UDP header lies at an offset from the transport header.
func (f family) loadEnds(client, clientPort, server, serverPort *expr.Payload, udpOffset uint32) (loads clause) {
	frontend := loadTransport(0, udpOffset+savedAddrOffset, f.addrLen)
	frontendPort := loadTransport(0, udpOffset+savedPortOffset, 2)
	next := uint32(unix.NFT_REG32_00)
	for _, field := range []*expr.Payload{client, clientPort, frontend, frontendPort, server, serverPort} {
		field.DestRegister = next
		next += (field.Len + 3) / 4
		loads = append(loads, field)
	}
	return loads
}

// afterFlow is the first register after a key of flowKeyType.
func (f family) afterFlow() uint32 { return f.wordsAfterAddr(2 + f.addrLen/4) }

func (f family) notePicked() clause { return f.pickedServers().put(f.afterFlow()) }

func (f family) lookUpPicked(into uint32) *expr.Lookup {
	return &expr.Lookup{SourceRegister: register, SetName: f.pickedServers().name, DestRegister: into, IsDestRegSet: true}
}

// sendToPicked rewrites the destination as IPVS would. Conntrack already expects the replies from there.
func (f family) sendToPicked() clause {
	port := f.afterFlow()
	addr := port - f.addrLen/4
	setAddr := f.writeAddr(f.destOffset, addr)
	mendPseudoHeader(setAddr)
	setPort := overwrite(loadPort(0))
	setPort.SourceRegister = port
	setPort.CsumType = expr.CsumTypeInet
	setPort.CsumOffset = udpChecksumOffset
	// The second lookup fills both registers. Without the first, nft could not list a rule that reads the port's.
	return slices.Concat(protocolIs(ipvs.UDP), f.loadFlow(), clause{f.lookUpPicked(port), f.lookUpPicked(addr), setAddr, setPort})
}

// copyDatagram sends a copy with another UDP length, and puts the true one back.
func (r *ruleset) copyDatagram(length uint16) clause {
	saved := r.wordsAfterAddr(0)
	restore := overwrite(loadTransport(0, udpLengthOffset, 2))
	restore.SourceRegister = saved
	return slices.Concat(protocolIs(ipvs.UDP), clause{loadTransport(saved, udpLengthOffset, 2)}, setUDPLength(length), r.dupToLoopback(), clause{restore})
}

func loadTransport(into, offset, length uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
}

func udpLength(op expr.CmpOp, length uint16) clause {
	return append(protocolIs(ipvs.UDP), loadTransport(register, udpLengthOffset, 2), compare(op, binary.BigEndian.AppendUint16(nil, length)))
}

func setUDPLength(length uint16) clause {
	return clause{&expr.Immediate{Register: register, Data: binary.BigEndian.AppendUint16(nil, length)}, overwrite(loadTransport(0, udpLengthOffset, 2))}
}
