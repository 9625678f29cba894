package netfilter

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// masquerading rewrites the source of the flows that classify has marked, and of those for which a neighbour asks by the same mark.
// It clears the mark first. A tunnel's outer packet would inherit the mark, and be masqueraded too.
func (r *ruleset) masquerading() {
	// The node's own flow to a host-network endpoint gets that endpoint's address as its source. A masquerade would pick
	// any of the node's. A UDP server that listens on all addresses would answer from that one (kubernetes#95565).
	rewrite := r.chain("masquerade-flow")
	rewrite.add(goesOut(loopbackIndex), r.clearMark(), r.snatToDestination())
	rewrite.add(r.clearMark(), masquerade)

	// The destination of these flows has been rewritten, by IPVS or by a DNAT rule.
	translated := r.chain("masquerade-translated")
	translated.add(marked(r.bit()), goTo(rewrite.name))
	translated.add(r.in(kubeproxy.Hairpin), goTo(rewrite.name))
	// The node connects to a bound address from that address. classify has not seen the flow if another's DNAT rule took it.
	// A reply comes here too if it refuses the first packet, and its source is rightly that address.
	translated.add(ctStatus(ipsDstNAT), isRequest, inIPSet(r.indexes[kubeproxy.Bound], 1, firstFromSource), goTo(rewrite.name))
	translated.add(jump(r.hairpin().name))

	c := r.base("masquerade-postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, beforeSNAT)
	r.untagForHostPorts(c)
	r.noteUnanswered(c)
	r.translateTFTPAnswers(c)
	if r.lacking.ipvsMatch {
		c.add(goTo(translated.name))
		return
	}
	c.add(forwardedByIPVS, goTo(translated.name))
	c.add(ctStatus(ipsDstNAT), goTo(translated.name))

	// A socket of this node may have a mark of its own that includes our bit by chance, as wg-quick's 0xca6c does.
	c.add(unmarked(r.bit()), accept)
	c.add(sentByThisNode, markIsNot(r.bit()), accept)
	c.add(r.clearMark(), masquerade)
}

var isRequest = clause{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, compare(expr.CmpOpEq, []byte{0})}

func (f family) snatToDestination() clause {
	return clause{f.loadAddr(f.destOffset), &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.nft), RegAddrMin: register, FullyRandom: true}}
}

// firstFromSource is IPSET_DIM_ONE_SRC: the first part of an entry is matched against the packet's source.
const firstFromSource = 1 << 1

// sentByThisNode matches in the postrouting hook, where a forwarded packet has its incoming device since Linux 5.5.
var sentByThisNode = clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: register}, compare(expr.CmpOpEq, native32(0))}

func markIsNot(value uint32) clause {
	return clause{loadMark, compare(expr.CmpOpNeq, native32(value))}
}
