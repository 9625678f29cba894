package netfilter

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A set with a SourceRangeKey says which ranges of source addresses belong to a destination address. An interval set of
// nftables would refuse ranges that overlap. So the key is the destination, the range's first address and its last address.
// A rule works the two out from the packet's source, for one prefix length. Each length in use needs a rule.

// SourceRangeElement returns the element for a range of sources and a destination.
// If the destination is the unspecified address, the element is for SourceInSet.
func SourceRangeElement(set Set, destination netip.Addr, sources netip.Prefix) Element {
	element := AddressElement(set, destination)
	element.Target = netip.AddrPortFrom(sources.Masked().Addr(), uint16(sources.Bits()))
	return element
}

// SourceRange returns the range that SourceRangeElement was given.
func (e Element) SourceRange() netip.Prefix {
	return netip.PrefixFrom(e.Target.Addr(), int(e.Target.Port()))
}

// PrefixLengths says which prefix lengths the ranges in a set have.
type PrefixLengths [129]bool

// SourceOfDestinationIn returns alternative matches for a packet whose source is in a range that a set has for the packet's destination.
func (r *Ruleset) SourceOfDestinationIn(set Set, lengths PrefixLengths) []nft.Clause {
	return r.sourceRangeLookups(set, nft.Clause{r.LoadAddr(r.DestOffset)}, lengths)
}

// SourceInSet returns alternative matches for a packet whose source is in a range that a set has for the unspecified address.
func (r *Ruleset) SourceInSet(set Set, lengths PrefixLengths) []nft.Clause {
	return r.sourceRangeLookups(set, nft.Clause{r.LoadAddr(r.DestOffset), nft.Zero(nft.Register, r.AddrLen)}, lengths)
}

func (r *Ruleset) sourceRangeLookups(set Set, loadDestination nft.Clause, lengths PrefixLengths) (matches []nft.Clause) {
	loadSource := func(into uint32, mask, flip []byte) nft.Clause {
		source := r.LoadAddr(r.SourceOffset)
		source.DestRegister = into
		return nft.Clause{source, &expr.Bitwise{SourceRegister: into, DestRegister: into, Len: r.AddrLen, Mask: mask, Xor: flip}}
	}
	for bits, used := range lengths {
		if !used {
			continue
		}
		mask := net.CIDRMask(bits, int(r.AddrLen)*8)
		zero := make([]byte, r.AddrLen)
		first := loadSource(r.WordsAfterAddr(0), mask, zero)
		last := loadSource(r.WordsAfterAddr(r.AddrLen/4), mask, lastAddress(zero, bits))
		matches = append(matches, slices.Concat(loadDestination, first, last, nft.Clause{set.Lookup()}))
	}
	return matches
}

// lastAddress returns the last address of the range with this first address and prefix length.
func lastAddress(first []byte, bits int) []byte {
	last := net.CIDRMask(bits, len(first)*8)
	for i := range last {
		last[i] = first[i] | ^last[i]
	}
	return last
}

func (s Set) holdsSourceRanges() bool { return setSpecs[s].Key == SourceRangeKey }

func (e Element) encodeSourceRange() nftables.SetElement {
	first := e.SourceRange().Addr().AsSlice()
	return nftables.SetElement{Key: slices.Concat(e.Key.Addr.Addr().AsSlice(), first, lastAddress(first, e.SourceRange().Bits()))}
}

// decodeSourceRange answers false for a key that encodeSourceRange cannot have made.
func decodeSourceRange(f nft.Family, set Set, key []byte) (Element, bool) {
	n := int(f.AddrLen)
	if len(key) != 3*n {
		return Element{}, false
	}
	mask := make(net.IPMask, n)
	for i := range mask {
		mask[i] = ^(key[n+i] ^ key[2*n+i])
	}
	bits, _ := mask.Size()
	element := SourceRangeElement(set, addrPort(f, key, 0).Addr(), netip.PrefixFrom(addrPort(f, key[n:], 0).Addr(), bits))
	return element, slices.Equal(element.encodeSourceRange().Key, key)
}
