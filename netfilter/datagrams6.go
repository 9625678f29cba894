package netfilter

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The kernel fragments the node's own IPv6 datagram only after IPVS has seen it, and IPVS refuses a
// whole IPv6 packet that is larger than the path to the real server (__mtu_check_toobig_v6).
// So such a datagram must go round IPVS, to the real server that IPVS would have picked.
// No rule can ask IPVS for that, but IPVS reveals its choice when it translates an ICMP error:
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

// A copy is recognised by having one of these values as its UDP length. No real datagram is that short.
const (
	copyOfFirst = 1
	copyOfLater = 2
	// copyPrepared is added to copyOfFirst or copyOfLater just before IPVS sees the copy.
	copyPrepared = 4
)

// A prepared copy has its original destination (the Service's address and port) at the start of its payload, where IPVS changes nothing.
const (
	savedAddrOffset = udpHeaderLen
	savedPortOffset = savedAddrOffset + 16
)

// pickedServers maps a flow to its real server. An element is never renewed,
// so IPVS gets a copy, and restarts the flow's timer, once in each timeout.
func pickedServers(f nft.Family) nft.DynamicSet {
	target := nftables.MustConcatSetType(f.AddrType(), nftables.TypeInetService)
	return nft.DynamicSet{Name: "large-datagram-to", Key: f.FlowKeyType(), Data: target, Size: 1 << 16, Timeout: time.Second}
}

func (r *Ruleset) redirectsLargeDatagrams() bool {
	return r.Family == nft.IPv6 && r.copier != cannotCopy
}

var isLargeDatagram6 = append(nft.ProtocolIs(ipvs.UDP),
	&expr.Payload{DestRegister: nft.Register, Base: expr.PayloadBaseNetworkHeader, Offset: ip6PayloadLengthOffset, Len: 2},
	nft.Compare(expr.CmpOpGt, binary.BigEndian.AppendUint16(nil, smallDatagram6)))

var isDatagramCopy = slices.Concat(nft.CtState(expr.CtStateBitUNTRACKED), udpLength(expr.CmpOpLt, udpHeaderLen))

// redirectFirstDatagram sends a flow's first datagram round IPVS, if it is large. It gives IPVS a copy, and then translates
// the datagram to the real server that IPVS has picked: steps 1 and 4 above. fromNode is the nat chain for the node's own flows.
func (r *Ruleset) redirectFirstDatagram(fromNode *nft.Chain) {
	if !r.redirectsLargeDatagrams() {
		return
	}
	first := r.Chain("large-datagram-first")
	first.Add(r.copyDatagram(copyOfFirst))
	first.Add(nft.ProtocolIs(ipvs.UDP), r.LoadFlow(), nft.Clause{
		lookUpPicked(r.Family, nft.Register),
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(r.Number), RegAddrMin: nft.Register, RegProtoMin: r.WordsAfterAddr(0)},
	})
	fromNode.Add(isLargeDatagram6, nft.Jump(first.Name))
}

// redirectLaterDatagrams sends a large datagram round IPVS, if it is not its flow's first and the flow has no DNAT. It also adds the
// rules that handle every copy and every ICMP error about a copy: steps 2 and 3 above. The chain output runs just ahead of IPVS.
func (r *Ruleset) redirectLaterDatagrams(output, noEndpoints *nft.Chain) {
	if !r.redirectsLargeDatagrams() {
		return
	}
	output.Hook.Type = nftables.ChainTypeRoute // a datagram with a new destination needs a new route

	later := r.Chain("large-datagram-later")
	later.Add(nft.CtState(expr.CtStateBitNEW), nft.Jump(noEndpoints.Name))
	later.Add(sendToPicked(r.Family), nft.Accept)
	later.Add(r.copyDatagram(copyOfLater))
	later.Add(sendToPicked(r.Family), nft.Accept)

	toFrontend := r.Chain("large-datagram-to-frontend")
	r.forFrontends(toFrontend, nft.GoTo(later.Name))

	large := r.Chain("large-datagram")
	large.Add(isDatagramCopy, nft.GoTo(r.datagramCopies().Name))
	large.Add(nft.GoesOut(nft.LoopbackIndex), nft.StatusIs(nft.StatusConfirmed|nft.StatusDstNAT, nft.StatusConfirmed), nft.GoTo(toFrontend.Name))

	output.Add(isLargeDatagram6, nft.Jump(large.Name))
	output.Add(r.ICMPType(expr.CmpOpEq, icmpv6TooBig), quotesDatagramCopy(r.Family), nft.GoTo(r.datagramErrors().Name))
}

// dropDatagramCopies drops a copy that IPVS has sent to a real server on this node. It also drops a forged copy from
// the network: IPVS would answer that with an error, which would put the forger's values in pickedServers.
func (r *Ruleset) dropDatagramCopies(input *nft.Chain) {
	if r.redirectsLargeDatagrams() {
		input.Add(nft.ProtocolIs(ipvs.UDP), hasPreparedLength(0), nft.Drop)
	}
}

// datagramCopies returns the chain that prepares a copy on its way to IPVS, and that drops the copy if IPVS sends it on.
func (r *Ruleset) datagramCopies() *nft.Chain {
	c := r.Chain("large-datagram-copy")

	// IPVS has sent the copy on, so the datagram fits the path. A flow's first datagram then goes through IPVS as usual.
	// For a later datagram the real server is noted, so that the following datagrams need no copy.
	ends := loadEnds(r.Family, r.LoadAddr(r.SourceOffset), nft.LoadSourcePort(0), r.LoadAddr(r.DestOffset), nft.LoadPort(0), 0)
	c.Add(udpLength(expr.CmpOpEq, copyOfLater+copyPrepared), ends, notePicked(r.Family))
	c.Add(udpLength(expr.CmpOpGt, copyPrepared), nft.Drop)

	c.Add(nft.ProtocolIs(ipvs.UDP), nft.Clause{
		r.LoadAddr(r.DestOffset), nft.Overwrite(nft.LoadTransport(0, savedAddrOffset, r.AddrLen)),
		nft.LoadPort(nft.Register), nft.Overwrite(nft.LoadTransport(0, savedPortOffset, 2)),
	})
	c.Add(udpLength(expr.CmpOpEq, copyOfLater), setUDPLength(copyOfLater+copyPrepared), nft.Accept)
	c.Add(nft.ProtocolIs(ipvs.UDP), setUDPLength(copyOfFirst+copyPrepared), setDestinationBy(r.Family, SteerTo))
	return c
}

func quotesDatagramCopy(f nft.Family) nft.Clause {
	isUDP := nft.Clause{nft.LoadQuoted(nft.Register, f.ProtocolOffset, 1), nft.Compare(expr.CmpOpEq, []byte{byte(ipvs.UDP)})}
	return slices.Concat(isUDP, hasPreparedLength(nft.ICMPHeaderLen+f.HeaderLen))
}

// hasPreparedLength matches a prepared copy whose UDP header lies at an offset from the transport header.
func hasPreparedLength(udpOffset uint32) nft.Clause {
	return nft.Clause{
		nft.LoadTransport(nft.Register, udpOffset+udpLengthOffset, 2),
		nft.Compare(expr.CmpOpGte, binary.BigEndian.AppendUint16(nil, copyOfFirst+copyPrepared)),
		nft.Compare(expr.CmpOpLte, binary.BigEndian.AppendUint16(nil, copyOfLater+copyPrepared)),
	}
}

// datagramErrors returns the chain for IPVS's "packet too big" about a copy, which passes twice. First it goes out on lo, and
// the ends of the quoted packet are swapped. Then IPVS has addressed it to the real server, which is noted in pickedServers.
func (r *Ruleset) datagramErrors() *nft.Chain {
	source := func() *expr.Payload { return nft.LoadQuoted(0, r.SourceOffset, r.AddrLen) }
	destination := func() *expr.Payload { return nft.LoadQuoted(0, r.DestOffset, r.AddrLen) }
	sourcePort := func() *expr.Payload { return nft.LoadQuoted(0, r.HeaderLen, 2) }
	destinationPort := func() *expr.Payload { return nft.LoadQuoted(0, r.HeaderLen+2, 2) }

	c := r.Chain("large-datagram-error")
	c.Add(nft.GoesOut(nft.LoopbackIndex), swap(r.Family, source(), destination()), swap(r.Family, sourcePort(), destinationPort()), nft.Accept)
	c.Add(loadEnds(r.Family, destination(), destinationPort(), source(), sourcePort(), nft.ICMPHeaderLen+r.HeaderLen), notePicked(r.Family))
	c.Add(nft.Drop)
	return c
}

// swap exchanges two fields of one size, which changes no checksum.
func swap(f nft.Family, a, b *expr.Payload) nft.Clause {
	loadA := *a
	loadB := *b
	loadA.DestRegister = nft.Register
	loadB.DestRegister = f.WordsAfterAddr(0)
	nft.Overwrite(a).SourceRegister = loadB.DestRegister
	return nft.Clause{&loadA, &loadB, a, nft.Overwrite(b)}
}

// loadEnds loads a key and a value of pickedServers: the client and the Service as the key, and the real server as the value.
// It reads the Service's address and port from a prepared copy, whose UDP header lies at udpOffset from the transport header.
func loadEnds(f nft.Family, client, clientPort, server, serverPort *expr.Payload, udpOffset uint32) (loads nft.Clause) {
	frontend := nft.LoadTransport(0, udpOffset+savedAddrOffset, f.AddrLen)
	frontendPort := nft.LoadTransport(0, udpOffset+savedPortOffset, 2)
	next := uint32(unix.NFT_REG32_00)
	for _, field := range []*expr.Payload{client, clientPort, frontend, frontendPort, server, serverPort} {
		field.DestRegister = next
		next += (field.Len + 3) / 4
		loads = append(loads, field)
	}
	return loads
}

// afterFlow is the first register after a key that LoadFlow has loaded.
func afterFlow(f nft.Family) uint32 { return f.WordsAfterAddr(2 + f.AddrLen/4) }

func notePicked(f nft.Family) nft.Clause { return pickedServers(f).Put(afterFlow(f)) }

func lookUpPicked(f nft.Family, into uint32) *expr.Lookup {
	return &expr.Lookup{SourceRegister: nft.Register, SetName: pickedServers(f).Name, DestRegister: into, IsDestRegSet: true}
}

// sendToPicked rewrites the destination as IPVS would. Conntrack already expects the replies from there.
func sendToPicked(f nft.Family) nft.Clause {
	port := afterFlow(f)
	addr := port - f.AddrLen/4
	setAddr := f.WriteAddr(f.DestOffset, addr, nft.AllChecksums)
	setPort := nft.Overwrite(nft.LoadPort(0))
	setPort.SourceRegister = port
	setPort.CsumType = expr.CsumTypeInet
	setPort.CsumOffset = udpChecksumOffset
	// The second lookup fills both registers. Without the first lookup, nft could not list a rule that reads the port's register.
	return slices.Concat(nft.ProtocolIs(ipvs.UDP), f.LoadFlow(), nft.Clause{lookUpPicked(f, port), lookUpPicked(f, addr), setAddr, setPort})
}

// copyDatagram sends a copy that has length as its UDP length, and then restores the UDP length of the original.
func (r *Ruleset) copyDatagram(length uint16) nft.Clause {
	saved := r.WordsAfterAddr(0)
	restore := nft.Overwrite(nft.LoadTransport(0, udpLengthOffset, 2))
	restore.SourceRegister = saved
	return slices.Concat(nft.ProtocolIs(ipvs.UDP), nft.Clause{nft.LoadTransport(saved, udpLengthOffset, 2)}, setUDPLength(length), r.CopyToLoopback(), nft.Clause{restore})
}

func udpLength(op expr.CmpOp, length uint16) nft.Clause {
	return append(nft.ProtocolIs(ipvs.UDP), nft.LoadTransport(nft.Register, udpLengthOffset, 2), nft.Compare(op, binary.BigEndian.AppendUint16(nil, length)))
}

func setUDPLength(length uint16) nft.Clause {
	return nft.Clause{&expr.Immediate{Register: nft.Register, Data: binary.BigEndian.AppendUint16(nil, length)}, nft.Overwrite(nft.LoadTransport(0, udpLengthOffset, 2))}
}
