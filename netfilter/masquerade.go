package netfilter

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// masquerading builds the chains that rewrite a flow's source. They act on the flows that have the masquerade mark, from classify
// or from another program. They also act on two kinds of translated flow without the mark: an endpoint's flow to itself,
// and a flow from a Service address. They clear the mark first, because an overlay's outer packet would inherit it and be masqueraded too.
func (r *Ruleset) masquerading() {
	// The node's own flow to a host-network endpoint gets that endpoint's address as its source. A masquerade would pick any address
	// of the node, and a UDP server that listens on all addresses would answer from that wrong address (kubernetes#95565).
	rewrite := r.Chain("masquerade-flow")
	rewrite.Add(nft.GoesOut(nft.LoopbackIndex), r.ClearMasqueradeMark(), r.SNATToDestination())
	rewrite.Add(r.ClearMasqueradeMark(), nft.Masquerade)

	// The destination of these flows has been rewritten, by IPVS or by a DNAT rule. Without the xtables match "ipvs", all flows come here.
	translated := r.Chain("masquerade-translated")
	translated.Add(nft.Marked(r.masqueradeBit()), nft.GoTo(rewrite.Name))
	// The node connects to an address on kube-ipvs0 from that same address, so its flow needs a new source.
	// The mark is missing if another program's DNAT rule kept the flow from classify.
	// A reply that refuses the first packet comes here too, and must keep its source.
	translated.Add(nft.CtStatus(nft.StatusDstNAT), nft.IsRequest, inIPSet(r.indexes[kubeproxy.Bound], 1, firstFromSource), nft.GoTo(rewrite.Name))
	translated.Add(nft.Jump(r.hairpin(rewrite).Name))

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
	c.Add(nft.Unmarked(r.masqueradeBit()), nft.Accept)
	c.Add(sentByThisNode, nft.MarkIsNot(r.masqueradeBit()), nft.Accept)
	c.Add(r.ClearMasqueradeMark(), nft.Masquerade)
}

// sentByThisNode matches a packet without an incoming device. In the postrouting hook, a forwarded packet has that device since Linux 5.5.
var sentByThisNode = nft.Clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: nft.Register}, nft.Compare(expr.CmpOpEq, nft.Native32(0))}
