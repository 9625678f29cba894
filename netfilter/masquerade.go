package netfilter

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// masquerading rewrites the source of the flows that classify has marked, and of those for which a neighbour asks by the same mark.
// It clears the mark first. A tunnel's outer packet would inherit the mark, and be masqueraded too.
func (r *Ruleset) masquerading() {
	// The node's own flow to a host-network endpoint gets that endpoint's address as its source. A masquerade would pick
	// any of the node's. A UDP server that listens on all addresses would answer from that one (kubernetes#95565).
	rewrite := r.Chain("masquerade-flow")
	rewrite.Add(nft.GoesOut(nft.LoopbackIndex), r.ClearMasqueradeMark(), r.SNATToDestination())
	rewrite.Add(r.ClearMasqueradeMark(), nft.Masquerade)

	// The destination of these flows has been rewritten, by IPVS or by a DNAT rule.
	translated := r.Chain("masquerade-translated")
	translated.Add(nft.Marked(r.bit()), nft.GoTo(rewrite.Name))
	translated.Add(r.InIPSet(kubeproxy.Hairpin), nft.GoTo(rewrite.Name))
	// The node connects to a bound address from that address. classify has not seen the flow if another's DNAT rule took it.
	// A reply comes here too if it refuses the first packet, and its source is rightly that address.
	translated.Add(nft.CtStatus(nft.StatusDstNAT), nft.IsRequest, inIPSet(r.indexes[kubeproxy.Bound], 1, firstFromSource), nft.GoTo(rewrite.Name))
	translated.Add(nft.Jump(r.hairpin().Name))

	c := r.BaseChain("masquerade-postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nft.BeforeSNAT)
	r.untagForHostPorts(c)
	r.extend(BeforeMasquerade, c)
	r.translateTFTPAnswers(c)
	if r.lacking.ipvsMatch {
		c.Add(nft.GoTo(translated.Name))
		return
	}
	c.Add(nft.ForwardedByIPVS, nft.GoTo(translated.Name))
	c.Add(nft.CtStatus(nft.StatusDstNAT), nft.GoTo(translated.Name))

	// A socket of this node may have a mark of its own that includes our bit by chance, as wg-quick's 0xca6c does.
	c.Add(nft.Unmarked(r.bit()), nft.Accept)
	c.Add(sentByThisNode, nft.MarkIsNot(r.bit()), nft.Accept)
	c.Add(r.ClearMasqueradeMark(), nft.Masquerade)
}

// sentByThisNode matches in the postrouting hook, where a forwarded packet has its incoming device since Linux 5.5.
var sentByThisNode = nft.Clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: nft.Register}, nft.Compare(expr.CmpOpEq, nft.Native32(0))}
