package netfilter

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// clause is one match or one action of a rule.
type clause []expr.Any

// register is the first register. It is also the first of the 32-bit ones, in
// which a concatenated key is laid out.
const register = unix.NFT_REG_1

// wordsAfterAddr returns the 32-bit register that lies n words after an address.
func (f family) wordsAfterAddr(n uint32) uint32 { return unix.NFT_REG32_00 + f.addrLen/4 + n }

func native32(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

func compare(op expr.CmpOp, data []byte) *expr.Cmp {
	return &expr.Cmp{Op: op, Register: register, Data: data}
}

func maskAndFlip(mask, flip []byte) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: mask, Xor: flip}
}

func anyBit(load expr.Any, bits uint32) clause {
	return clause{load, maskAndFlip(native32(bits), native32(0)), compare(expr.CmpOpNeq, native32(0))}
}

func ctState(bits uint32) clause {
	return anyBit(&expr.Ct{Key: expr.CtKeySTATE, Register: register}, bits)
}

// Bits of a flow's conntrack status.
const (
	ipsExpected  = 1 << 0 // it is related to another
	ipsSeenReply = 1 << 1
	ipsAssured   = 1 << 2 // its handshake is complete, or it has had replies for a while
	ipsConfirmed = 1 << 3 // its first packet has left
	ipsDstNAT    = 1 << 5 // a rule changed its destination
)

// ctStatus matches a bit of the status. The flow's original address would often
// say more, but nft 1.0 aborts on listing the form of that key that our library writes.
func ctStatus(bit uint32) clause {
	return anyBit(&expr.Ct{Key: expr.CtKeySTATUS, Register: register}, bit)
}

func lacksStatus(bit uint32) clause { return statusIs(bit, 0) }

// statusIs matches a flow that has, of the bits in mask, just those in set.
func statusIs(mask, set uint32) clause {
	return clause{&expr.Ct{Key: expr.CtKeySTATUS, Register: register}, maskAndFlip(native32(mask), native32(0)), compare(expr.CmpOpEq, native32(set))}
}

func marked(bit uint32) clause {
	return anyBit(&expr.Meta{Key: expr.MetaKeyMARK, Register: register}, bit)
}

func unmarked(bit uint32) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyMARK, Register: register}, maskAndFlip(native32(bit), native32(0)), compare(expr.CmpOpEq, native32(0))}
}

// changeMark clears bit in the packet's mark, then flips the bits of flip.
func changeMark(bit, flip uint32) clause {
	return clause{
		&expr.Meta{Key: expr.MetaKeyMARK, Register: register},
		maskAndFlip(native32(^bit), native32(flip)),
		&expr.Meta{Key: expr.MetaKeyMARK, Register: register, SourceRegister: true},
	}
}

func protocolIs(protocol ipvs.Protocol) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register}, compare(expr.CmpOpEq, []byte{byte(protocol)})}
}

// loadPort loads the destination port, which TCP, UDP and SCTP keep in the same place.
func loadPort(into uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
}

func portIs(port uint16) clause {
	return clause{loadPort(register), compare(expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port))}
}

func sourcePortIs(port uint16) clause {
	return clause{loadSourcePort(register), compare(expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port))}
}

func loadSourcePort(into uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Len: 2}
}

// The flags of a TCP segment.
const (
	tcpFlagsOffset = 13
	tcpSYN         = 0x02
	tcpRST         = 0x04
	tcpACK         = 0x10
)

// bareReset matches the answer to a segment of an unknown connection. The resets
// that refuse or abort a connection have ACK set.
var bareReset = tcpFlags(tcpRST|tcpACK, tcpRST)

func loadTCPFlags() *expr.Payload {
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: tcpFlagsOffset, Len: 1}
}

// tcpFlags matches a segment that has, of the flags in mask, just those in set.
func tcpFlags(mask, set byte) clause {
	return append(protocolIs(ipvs.TCP), loadTCPFlags(), maskAndFlip([]byte{mask}, []byte{0}), compare(expr.CmpOpEq, []byte{set}))
}

// The fields of an IPv4 header.
const (
	ipLengthOffset   = 2
	ipFragmentOffset = 6
	ipChecksumOffset = 10
	ipDontFragment   = 0x4000
)

// longerThan matches an IPv4 packet by its total length.
func longerThan(bytes uint16) clause {
	return clause{
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: ipLengthOffset, Len: 2},
		compare(expr.CmpOpGt, binary.BigEndian.AppendUint16(nil, bytes)),
	}
}

// allowFragments clears an IPv4 packet's "don't fragment" flag.
var allowFragments = clause{
	&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: ipFragmentOffset, Len: 2},
	maskAndFlip(binary.BigEndian.AppendUint16(nil, ^uint16(ipDontFragment)), []byte{0, 0}),
	&expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: ipFragmentOffset, Len: 2,
		CsumType: expr.CsumTypeInet, CsumOffset: ipChecksumOffset,
	},
}

// loopbackIndex is lo's in every network namespace.
const loopbackIndex = 1

func goesOut(device uint32) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyOIF, Register: register}, compare(expr.CmpOpEq, native32(device))}
}

func (f family) destinationIs(addr netip.Addr) clause {
	return clause{f.loadAddr(f.destOffset), compare(expr.CmpOpEq, addr.AsSlice())}
}

func (f family) loadAddr(offset uint32) *expr.Payload {
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addrLen}
}

// overwrite turns the load of a field into its write from the first register. It mends no checksum.
func overwrite(field *expr.Payload) *expr.Payload {
	field.OperationType = expr.PayloadWrite
	field.DestRegister = 0
	field.SourceRegister = register
	return field
}

// setAddr rewrites an address without NAT. It mends only IPv4's own checksum.
func (f family) setAddr(offset uint32, addr netip.Addr) clause {
	return clause{&expr.Immediate{Register: register, Data: addr.AsSlice()}, f.writeAddr(offset, register)}
}

var setPriority = &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: register, SourceRegister: true}

func changePriority(to uint32) clause {
	return clause{&expr.Immediate{Register: register, Data: native32(to)}, setPriority}
}

func priorityIs(value uint32) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: register}, compare(expr.CmpOpEq, native32(value))}
}

func (f family) sourceIn(prefix netip.Prefix) clause {
	return clause{
		f.loadAddr(f.sourceOffset),
		maskAndFlip(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()), make([]byte, f.addrLen)),
		compare(expr.CmpOpEq, prefix.Masked().Addr().AsSlice()),
	}
}

func cameIn(name string, prefix bool) clause {
	data := []byte(name)
	if !prefix {
		data = append(data, make([]byte, unix.IFNAMSIZ-len(data))...)
	}
	return clause{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: register}, compare(expr.CmpOpEq, data)}
}

func lookup(set Set) *expr.Lookup {
	return &expr.Lookup{SourceRegister: register, SetName: set.String()}
}

func (f family) loadDestination() clause {
	return clause{
		f.loadAddr(f.destOffset),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: f.wordsAfterAddr(0)},
		loadPort(f.wordsAfterAddr(1)),
	}
}

func (f family) loadSource() clause {
	return clause{
		f.loadAddr(f.sourceOffset),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: f.wordsAfterAddr(0)},
		loadSourcePort(f.wordsAfterAddr(1)),
	}
}

// destinationIn matches the packet's destination address, protocol and port.
func (f family) destinationIn(set Set) clause { return append(f.loadDestination(), lookup(set)) }

func (f family) toNodeAddress() clause {
	return clause{f.loadAddr(f.destOffset), lookup(NodePortAddrs)}
}

// dnatBy redirects a connection whose destination is in a map.
func (f family) dnatBy(set Set) clause { return f.dnatByKey(f.loadDestination(), set) }

func (f family) dnatByKey(key clause, set Set) clause {
	target := lookup(set)
	target.DestRegister = register
	target.IsDestRegSet = true
	return append(key, target,
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.nft), RegAddrMin: register, RegProtoMin: f.wordsAfterAddr(0)})
}

// pin is a DNAT that changes nothing. A flow is given one DNAT only, so later
// rules, such as a hostPort's, are never asked.
func (f family) pin() clause {
	return clause{f.loadAddr(f.destOffset), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.nft), RegAddrMin: register}}
}

// The flags of struct xt_set_info: which of an entry's parts are taken from the packet's source.
const (
	allDestination  = 0
	notInSet        = 1 << 0 // IPSET_INV_MATCH
	thirdFromSource = 1 << 3 // IPSET_DIM_THREE_SRC
)

// inIPSet matches an ipset through the xtables layer: nftables has no match of its own for one.
func inIPSet(index uint16, dimension, flags uint8) clause {
	return xtMatch("set", 1, append(binary.NativeEndian.AppendUint16(nil, index), dimension, flags, 0, 0, 0, 0))
}

func matchesIPSet(e expr.Any, index uint16) bool {
	match, ok := e.(*expr.Match)
	if !ok || match.Name != "set" {
		return false
	}
	info, ok := match.Info.(*xt.Unknown)
	return ok && binary.NativeEndian.Uint16(*info) == index
}

func xtMatch(name string, revision uint32, info xt.Unknown) clause {
	return clause{&expr.Match{Name: name, Rev: revision, Info: &info}}
}

func jump(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
func goTo(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

var (
	accept        = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	returnVerdict = clause{&expr.Verdict{Kind: expr.VerdictReturn}}
	drop          = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	notrack       = clause{&expr.Notrack{}}
	masquerade    = clause{&expr.Masq{FullyRandom: true}}
	reset         = clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
)

// The codes of ICMP's and ICMPv6's "destination unreachable".
const (
	icmpProtUnreach   = 2
	icmpPortUnreach   = 3
	icmpv6PortUnreach = 4
)

func unreachable(code uint8) clause {
	return clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: code}}
}
