package netfilter

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// A pod that IPVS sends back to itself must be masqueraded, or it would drop a packet from its own
// address. The Hairpin ipset lists only the endpoints whose nodeName is this node's, and that name
// may be missing or wrong. So the packet itself is tested: its two addresses are equal.
//
// nftables cannot compare two fields of a packet. It can look both up together, so the
// addresses are compared four bits at a time in a constant set that holds all equal pairs.

const equalBitsSet = "equal-bits"

// equalBitsSetID is above the IDs of the other sets in a transaction.
const equalBitsSetID = 1000

// maskedAddr returns an address that has value in one group of four bits, and zeros elsewhere. Group 0 is the lowest.
func (f family) maskedAddr(group int, value byte) []byte {
	addr := make([]byte, f.addrLen)
	addr[len(addr)-1-group/2] = value << (4 * (group % 2))
	return addr
}

func (f family) bitGroups() int { return 2 * int(f.addrLen) }

// queueEqualBits creates the set. The kernel refuses any later change to it, so it needs
// no audit. Each Install deletes it with the rules, and creates it again.
func (f family) queueEqualBits(conn *nftables.Conn, table *nftables.Table) error {
	elements := []nftables.SetElement{{Key: make([]byte, 2*f.addrLen)}}
	for group := range f.bitGroups() {
		for value := byte(1); value <= 0xf; value++ {
			addr := f.maskedAddr(group, value)
			elements = append(elements, nftables.SetElement{Key: slices.Concat(addr, addr)})
		}
	}
	set := &nftables.Set{
		Table: table, Name: equalBitsSet, ID: equalBitsSetID, Constant: true,
		KeyType: nftables.MustConcatSetType(f.addrType(), f.addrType()),
	}
	return conn.AddSet(set, elements)
}

// addrsDifferIn matches a packet whose source and destination differ in one group of four bits.
func (f family) addrsDifferIn(group int) clause {
	load := func(offset, into uint32) clause {
		return clause{
			&expr.Payload{DestRegister: into, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addrLen},
			&expr.Bitwise{SourceRegister: into, DestRegister: into, Len: f.addrLen, Mask: f.maskedAddr(group, 0xf), Xor: make([]byte, f.addrLen)},
		}
	}
	return slices.Concat(
		load(f.sourceOffset, register),
		load(f.destOffset, f.wordsAfterAddr(0)),
		clause{&expr.Lookup{SourceRegister: register, SetName: equalBitsSet, Invert: true}})
}

// hairpin returns the chain that masquerades a flow which IPVS sends back to its client. 15 of 16 others leave at its first rule.
func (r *ruleset) hairpin() *chain {
	c := r.chain("masquerade-hairpin")
	for group := range r.bitGroups() {
		c.add(r.addrsDifferIn(group), returnVerdict)
	}
	c.add(goesOut(loopbackIndex), returnVerdict)
	if r.lacking.ipvsMatch {
		c.add(r.clearMark(), masquerade)
	} else {
		c.add(forwardedByIPVS, r.clearMark(), masquerade)
	}
	return c
}
