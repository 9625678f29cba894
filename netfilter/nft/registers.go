package nft

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Register is the first register, which matches and statements use unless they are told otherwise.
// It overlaps the first four 32-bit registers. A key of several fields is laid out from here, each field padded to 32 bits.
const Register = unix.NFT_REG_1

// WordsAfterAddr returns the 32-bit register that lies n words after an address in Register.
func (f Family) WordsAfterAddr(n uint32) uint32 { return unix.NFT_REG32_00 + f.AddrLen/4 + n }

// Native32 encodes a value as the kernel keeps marks, priorities and indexes in a register.
func Native32(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// Compare matches by comparing Register with data, byte by byte.
func Compare(op expr.CmpOp, data []byte) *expr.Cmp {
	return &expr.Cmp{Op: op, Register: Register, Data: data}
}

// MaskAndFlip sets Register to (Register & mask) ^ flip.
func MaskAndFlip(mask, flip []byte) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: Register, DestRegister: Register, Len: uint32(len(mask)), Mask: mask, Xor: flip}
}

// Zero clears the value of length bytes that has been loaded into a register.
func Zero(register, length uint32) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: length, Mask: make([]byte, length), Xor: make([]byte, length)}
}

// LoadAddr loads the address at SourceOffset or DestOffset into Register.
func (f Family) LoadAddr(offset uint32) *expr.Payload {
	return &expr.Payload{DestRegister: Register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.AddrLen}
}

// LoadTransport loads bytes of the transport header, or of the payload behind it.
func LoadTransport(into, offset, length uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
}

// LoadPort loads the destination port, which TCP, UDP and SCTP keep in the same place.
func LoadPort(into uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
}

// LoadSourcePort loads the source port.
func LoadSourcePort(into uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Len: 2}
}

// LoadTCPFlags loads the byte with a segment's flags into Register.
func LoadTCPFlags() *expr.Payload {
	return &expr.Payload{DestRegister: Register, Base: expr.PayloadBaseTransportHeader, Offset: tcpFlagsOffset, Len: 1}
}

// ICMPHeaderLen is where the quoted packet starts in an ICMP or ICMPv6 error.
const ICMPHeaderLen = 8

// LoadQuoted loads a field of the packet that an ICMP error quotes. The offset counts from that packet's IP header.
func LoadQuoted(into, offset, length uint32) *expr.Payload {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: ICMPHeaderLen + offset, Len: length}
}

// LoadDestination loads the destination address, the protocol and the destination port, as a key of KeyType.
func (f Family) LoadDestination() Clause {
	return Clause{
		f.LoadAddr(f.DestOffset),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: f.WordsAfterAddr(0)},
		LoadPort(f.WordsAfterAddr(1)),
	}
}

// LoadSource loads the source address, the protocol and the source port, as a key of KeyType.
func (f Family) LoadSource() Clause {
	return Clause{
		f.LoadAddr(f.SourceOffset),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: f.WordsAfterAddr(0)},
		LoadSourcePort(f.WordsAfterAddr(1)),
	}
}

// LoadFlow loads a key of FlowKeyType.
func (f Family) LoadFlow() Clause {
	destination := f.LoadAddr(f.DestOffset)
	destination.DestRegister = f.WordsAfterAddr(1)
	return Clause{f.LoadAddr(f.SourceOffset), LoadSourcePort(f.WordsAfterAddr(0)), destination, LoadPort(f.WordsAfterAddr(1 + f.AddrLen/4))}
}

// These load a value of 32 bits into Register: the packet's mark, the packet's priority, and its connection's mark.
var (
	LoadMark     = &expr.Meta{Key: expr.MetaKeyMARK, Register: Register}
	LoadPriority = &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: Register}
	LoadConnMark = &expr.Ct{Key: expr.CtKeyMARK, Register: Register}
)
