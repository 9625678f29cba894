package netfilter

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// TranslatedFrom matches a packet, in either direction, whose flow has a DNAT and was opened to a frontend in the set.
//
// nft 1.0 aborts on listing a key that has the flow's original address as a part. So the clause writes that address into the packet,
// loads the key from there, and restores the packet's own address before the lookup.
func (r *Ruleset) TranslatedFrom(set Set) nft.Clause {
	save := r.LoadAddr(r.DestOffset)
	save.DestRegister = r.WordsAfterAddr(4) // behind the key
	restore := nft.Overwrite(r.LoadAddr(r.DestOffset))
	restore.SourceRegister = save.DestRegister
	return slices.Concat(
		nft.CtStatus(nft.StatusDstNAT), // tested before the write, so that loadOriginalPortKey cannot end the rule after it
		nft.Clause{save}, writeFromFlow(*r.LoadAddr(r.DestOffset), expr.CtKeyDST, originalTuple),
		r.loadOriginalPortKey(), nft.Clause{restore, set.Lookup()})
}
