package nft

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// The flags of a TCP segment, for TCPFlags.
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

const tcpFlagsOffset = 13

// Unmarked matches a packet whose mark has none of these bits.
func Unmarked(bits uint32) Clause { return MaskedIs(LoadMark, bits, 0) }

// CameIn matches by the name of the incoming device or, with isPrefix, by the start of that name.
func CameIn(name string, isPrefix bool) Clause {
	if isPrefix {
		return metaIs(expr.MetaKeyIIFNAME, expr.CmpOpEq, []byte(name))
	}
	return metaIs(expr.MetaKeyIIFNAME, expr.CmpOpEq, paddedName(name))
}

// DidNotComeIn matches a packet from any device but this one.
func DidNotComeIn(name string) Clause {
	return metaIs(expr.MetaKeyIIFNAME, expr.CmpOpNeq, paddedName(name))
}

// CameInOnKind matches by the kind of the incoming device, as "ip link add type KIND" names it.
func CameInOnKind(kind string) Clause {
	const metaKeyIIFKind = 26 // NFT_META_IIFKIND, of Linux 5.1
	return metaIs(metaKeyIIFKind, expr.CmpOpEq, paddedName(kind))
}

func metaIs(key expr.MetaKey, op expr.CmpOp, data []byte) Clause {
	return Clause{&expr.Meta{Key: key, Register: Register}, Compare(op, data)}
}

func paddedName(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

// anyBit matches if a loaded value of 32 bits has any of these bits.
func anyBit(load expr.Any, bits uint32) Clause {
	return Clause{load, MaskAndFlip(Native32(bits), Native32(0)), Compare(expr.CmpOpNeq, Native32(0))}
}

// MaskedIs matches if a loaded value of 32 bits has, of the bits in mask, just those in set.
func MaskedIs(load expr.Any, mask, set uint32) Clause {
	return Clause{load, MaskAndFlip(Native32(mask), Native32(0)), Compare(expr.CmpOpEq, Native32(set))}
}

// Marked matches a packet whose mark has any of these bits.
func Marked(bit uint32) Clause {
	return anyBit(&expr.Meta{Key: expr.MetaKeyMARK, Register: Register}, bit)
}

// MarkIsNot matches a packet whose whole mark differs from value.
func MarkIsNot(value uint32) Clause {
	return Clause{LoadMark, Compare(expr.CmpOpNeq, Native32(value))}
}

// PriorityIs matches by the packet's priority, which our rules use to pass a value to a later chain.
func PriorityIs(value uint32) Clause {
	return Clause{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: Register}, Compare(expr.CmpOpEq, Native32(value))}
}

// ProtocolIs matches the transport protocol.
func ProtocolIs(protocol ipvs.Protocol) Clause {
	return Clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: Register}, Compare(expr.CmpOpEq, []byte{byte(protocol)})}
}

// PortIs matches the destination port.
func PortIs(port uint16) Clause {
	return Clause{LoadPort(Register), Compare(expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port))}
}

// SourcePortIs matches the source port.
func SourcePortIs(port uint16) Clause {
	return Clause{LoadSourcePort(Register), Compare(expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port))}
}

// TCPFlags matches a TCP segment that has, of the flags in mask, just those in set.
func TCPFlags(mask, set byte) Clause {
	return append(ProtocolIs(ipvs.TCP), LoadTCPFlags(), MaskAndFlip([]byte{mask}, []byte{0}), Compare(expr.CmpOpEq, []byte{set}))
}

// AnyReset matches a TCP segment with the flag RST.
var AnyReset = append(ProtocolIs(ipvs.TCP), LoadTCPFlags(), MaskAndFlip([]byte{RST}, []byte{0}), Compare(expr.CmpOpNeq, []byte{0}))

// ICMPType matches an ICMP or ICMPv6 packet by comparing its type with number.
func (f Family) ICMPType(op expr.CmpOp, number byte) Clause {
	load := &expr.Payload{DestRegister: Register, Base: expr.PayloadBaseTransportHeader, Len: 1}
	return append(ProtocolIs(f.ICMP()), load, Compare(op, []byte{number}))
}

// DestinationIs matches the destination address.
func (f Family) DestinationIs(addr netip.Addr) Clause {
	return Clause{f.LoadAddr(f.DestOffset), Compare(expr.CmpOpEq, addr.AsSlice())}
}

// SourceIs matches the source address.
func (f Family) SourceIs(addr netip.Addr) Clause {
	return Clause{f.LoadAddr(f.SourceOffset), Compare(expr.CmpOpEq, addr.AsSlice())}
}

// SourceIn matches a source address within a prefix.
func (f Family) SourceIn(prefix netip.Prefix) Clause {
	return Clause{
		f.LoadAddr(f.SourceOffset),
		MaskAndFlip(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()), make([]byte, f.AddrLen)),
		Compare(expr.CmpOpEq, prefix.Masked().Addr().AsSlice()),
	}
}

// LoopbackIndex is the index of lo in every network namespace.
const LoopbackIndex = 1

// GoesOut matches by the index of the outgoing device.
func GoesOut(device uint32) Clause {
	return Clause{&expr.Meta{Key: expr.MetaKeyOIF, Register: Register}, Compare(expr.CmpOpEq, Native32(device))}
}

// NotFromLoopback matches a packet that did not come in on lo.
var NotFromLoopback = Clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: Register}, Compare(expr.CmpOpNeq, Native32(LoopbackIndex))}

// XTMatch runs a match of xtables, through the module nft_compat. info is the match's C struct.
func XTMatch(name string, revision uint32, info xt.Unknown) Clause {
	return Clause{&expr.Match{Name: name, Rev: revision, Info: &info}}
}

// ForwardedByIPVS matches a packet that IPVS has forwarded.
// It is the xtables match "ipvs" with only XT_IPVS_IPVS_PROPERTY, for which ipvs_mt looks up no connection.
var ForwardedByIPVS = func() Clause {
	const size, bitmaskOffset, property = 40, 39, 1 // of struct xt_ipvs_mtinfo
	info := make([]byte, size)
	info[bitmaskOffset] = property
	return XTMatch("ipvs", 0, info)
}()
