package nft

import (
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The statements that take no argument.
var (
	Accept     = Clause{&expr.Verdict{Kind: expr.VerdictAccept}} // ends this base chain; other base chains still see the packet
	Return     = Clause{&expr.Verdict{Kind: expr.VerdictReturn}}
	Drop       = Clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	Notrack    = Clause{&expr.Notrack{}}
	Masquerade = Clause{&expr.Masq{FullyRandom: true}}
	Reset      = Clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}} // drops a TCP segment, and answers it with a reset
)

// IPChecksumOffset is where an IPv4 header has its checksum.
const IPChecksumOffset = 10

// Checksums says which checksums the write of an address corrects.
type Checksums bool

const (
	// IPChecksum corrects only the checksum of an IPv4 header. A transport checksum that covers the address becomes wrong.
	IPChecksum Checksums = false
	// AllChecksums corrects the transport checksum too.
	AllChecksums Checksums = true
)

// WriteAddr writes the address at SourceOffset or DestOffset from a register. This is no NAT: conntrack does not learn of it.
func (f Family) WriteAddr(offset, from uint32, correct Checksums) *expr.Payload {
	field := Overwrite(f.LoadAddr(offset))
	field.SourceRegister = from
	if correct == AllChecksums {
		field.CsumType = noChecksumPlaceholder
		field.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
	}
	if f == IPv4 {
		field.CsumType = expr.CsumTypeInet
		field.CsumOffset = IPChecksumOffset
	}
	return field
}

// WriteUDPPort writes the destination port from a register. It corrects the datagram's checksum, unless the sender has left that out.
func WriteUDPPort(from uint32) *expr.Payload {
	field := Overwrite(LoadPort(0))
	field.SourceRegister = from
	field.CsumType = noChecksumPlaceholder
	field.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
	return field
}

// SetAddr is WriteAddr for a fixed address.
func (f Family) SetAddr(offset uint32, addr netip.Addr, correct Checksums) Clause {
	return Clause{&expr.Immediate{Register: Register, Data: addr.AsSlice()}, f.WriteAddr(offset, Register, correct)}
}

// Jump runs another chain, and goes on with the next rule if that chain returns.
func Jump(chain string) Clause { return Clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// GoTo continues in another chain, and does not come back to this chain.
func GoTo(chain string) Clause { return Clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// Unreachable drops the packet, and answers with "destination unreachable" and this ICMP or ICMPv6 code.
func Unreachable(code uint8) Clause {
	return Clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: code}}
}

// ChangeMark clears the bits of bit in the packet's mark, then flips the bits of flip.
func ChangeMark(bit, flip uint32) Clause {
	return Clause{LoadMark, MaskAndFlip(Native32(^bit), Native32(flip)), SetMark}
}

// SetPriority copies Register to the packet's priority.
var SetPriority = &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: Register, SourceRegister: true}

// SetMark copies Register to the packet's mark.
var SetMark = &expr.Meta{Key: expr.MetaKeyMARK, Register: Register, SourceRegister: true}

// ChangePriority sets the packet's priority.
func ChangePriority(to uint32) Clause {
	return Clause{&expr.Immediate{Register: Register, Data: Native32(to)}, SetPriority}
}

// Overwrite turns the load of a field into a write of that field from Register. It changes field, and corrects no checksum.
func Overwrite(field *expr.Payload) *expr.Payload {
	field.OperationType = expr.PayloadWrite
	field.DestRegister = 0
	field.SourceRegister = Register
	return field
}

// SNATToDestination translates a flow's source to its own destination address, with a random port.
func (f Family) SNATToDestination() Clause {
	return Clause{f.LoadAddr(f.DestOffset), &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.Number), RegAddrMin: Register, FullyRandom: true}}
}
