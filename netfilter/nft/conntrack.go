package nft

import "github.com/google/nftables/expr"

// Combinations of states, for CtState.
const (
	EstablishedOrRelated = expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED
	NewOrUntracked       = expr.CtStateBitNEW | expr.CtStateBitUNTRACKED
)

// The bits of a flow's status, from enum ip_conntrack_status.
const (
	StatusExpected  = 1 << 0 // a helper, such as TFTP's, has expected the flow
	StatusSeenReply = 1 << 1
	StatusAssured   = 1 << 2 // its handshake is complete, or it has had replies for a while
	StatusConfirmed = 1 << 3 // its first packet has passed the last hook
	StatusSrcNAT    = 1 << 4 // a rule has changed its source
	StatusDstNAT    = 1 << 5 // a rule has changed its destination
	StatusDying     = 1 << 9 // conntrack has deleted it, and only packets still refer to it
)

// StatusIs matches a flow whose status has, of the bits in mask, just those in set.
func StatusIs(mask, set uint32) Clause {
	return MaskedIs(&expr.Ct{Key: expr.CtKeySTATUS, Register: Register}, mask, set)
}

// CtState matches a packet that is in any of these conntrack states.
func CtState(bits uint32) Clause {
	return anyBit(&expr.Ct{Key: expr.CtKeySTATE, Register: Register}, bits)
}

// CtStatus matches a flow that has any of these bits in its status.
// The flow's original address would often say more, but nft 1.0 aborts on listing that key as google/nftables encodes it.
func CtStatus(bit uint32) Clause {
	return anyBit(&expr.Ct{Key: expr.CtKeySTATUS, Register: Register}, bit)
}

// LacksStatus matches a flow that has none of these bits in its status.
func LacksStatus(bit uint32) Clause { return StatusIs(bit, 0) }

// IsReply matches a packet that travels from a flow's server to its client.
var IsReply = Clause{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: Register}, Compare(expr.CmpOpEq, []byte{1})}

// IsRequest matches a packet that travels from a flow's client to its server.
var IsRequest = Clause{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: Register}, Compare(expr.CmpOpEq, []byte{0})}

// ChangeConnMark clears the bits of mask in the connection's mark, then sets the bits of set.
func ChangeConnMark(mask, set uint32) Clause {
	return Clause{LoadConnMark, MaskAndFlip(Native32(^mask), Native32(set)), &expr.Ct{Key: expr.CtKeyMARK, Register: Register, SourceRegister: true}}
}
