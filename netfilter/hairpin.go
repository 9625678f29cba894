package netfilter

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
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
func maskedAddr(f nft.Family, group int, value byte) []byte {
	addr := make([]byte, f.AddrLen)
	addr[len(addr)-1-group/2] = value << (4 * (group % 2))
	return addr
}

func bitGroups(f nft.Family) int { return 2 * int(f.AddrLen) }

// queueEqualBits queues the creation of the set "equal-bits". The set is constant: the kernel refuses any later change,
// so nothing needs to check its elements. Each Install deletes the set with the rules, and creates it again.
func queueEqualBits(f nft.Family, conn *nftables.Conn, table *nftables.Table) error {
	elements := []nftables.SetElement{{Key: make([]byte, 2*f.AddrLen)}}
	for group := range bitGroups(f) {
		for value := byte(1); value <= 0xf; value++ {
			addr := maskedAddr(f, group, value)
			elements = append(elements, nftables.SetElement{Key: slices.Concat(addr, addr)})
		}
	}
	set := &nftables.Set{
		Table: table, Name: equalBitsSet, ID: equalBitsSetID, Constant: true,
		KeyType: nftables.MustConcatSetType(f.AddrType(), f.AddrType()),
	}
	return conn.AddSet(set, elements)
}

// addrsDifferIn matches a packet whose source and destination differ in one group of four bits.
func addrsDifferIn(f nft.Family, group int) nft.Clause {
	load := func(offset, into uint32) nft.Clause {
		return nft.Clause{
			&expr.Payload{DestRegister: into, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.AddrLen},
			&expr.Bitwise{SourceRegister: into, DestRegister: into, Len: f.AddrLen, Mask: maskedAddr(f, group, 0xf), Xor: make([]byte, f.AddrLen)},
		}
	}
	return slices.Concat(
		load(f.SourceOffset, nft.Register),
		load(f.DestOffset, f.WordsAfterAddr(0)),
		nft.Clause{&expr.Lookup{SourceRegister: nft.Register, SetName: equalBitsSet, Invert: true}})
}

// hairpin returns the chain that masquerades a flow which IPVS sends back to its own client.
// A flow whose two addresses differ in their lowest four bits (15 in 16) returns at the first rule.
// A flow that goes out on lo, or that IPVS has not forwarded, is masqueraded only if the ipset lists its endpoint.
func (r *Ruleset) hairpin(masquerade *nft.Chain) *nft.Chain {
	c := r.Chain("masquerade-hairpin")
	for group := range bitGroups(r.Family) {
		c.Add(addrsDifferIn(r.Family, group), nft.Return)
	}
	c.Add(r.InIPSet(kubeproxy.Hairpin), nft.GoTo(masquerade.Name))
	c.Add(nft.GoesOut(nft.LoopbackIndex), nft.Return)
	if r.lacking.ipvsMatch {
		c.Add(r.ClearMasqueradeMark(), nft.Masquerade)
	} else {
		c.Add(nft.ForwardedByIPVS, r.ClearMasqueradeMark(), nft.Masquerade)
	}
	return c
}
