package direct

import (
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A router's ICMP error about a direct connection can come to any node, since equal-cost routing
// goes by the router's address. So a node with a tunnel has net.ipv4.vs.schedule_icmp set: IPVS picks
// a real server for an error about a connection that it does not know, by the packet that the error quotes.
//
// That setting holds for every virtual server, in both families. Anyone who can reach the node could
// then send errors to the pods behind a ClusterIP or behind source ranges, and fill affinity tables.

// icmpErrors returns a match for each kind of error that IPVS handles.
func icmpErrors(f nft.Family) []nft.Clause {
	const unreachable, sourceQuench, timeExceeded, firstInformational6 = 3, 4, 11, 128
	if f == nft.IPv6 {
		return []nft.Clause{f.ICMPType(expr.CmpOpLt, firstInformational6)}
	}
	return []nft.Clause{f.ICMPType(expr.CmpOpEq, unreachable), f.ICMPType(expr.CmpOpEq, sourceQuench), f.ICMPType(expr.CmpOpEq, timeExceeded)}
}

// dropStrayErrors drops an ICMP error that belongs to no flow in conntrack, if the packet that it quotes is from an address
// on kube-ipvs0 or from a Service port with source ranges. Two kinds of error pass: those about an address that uses direct
// server return, and those about a Service port whose packets this node has lately tunnelled. With schedule_icmp,
// ip_vs_in_icmp would forward such an error to a pod. Without that setting, nothing would have used the error.
func (r directRuleset) dropStrayErrors(beforeIPVS *nft.Chain) {
	quotedSource := nft.LoadQuoted(nft.Register, r.SourceOffset, r.AddrLen)
	stray := r.Chain("stray-icmp-error")
	quotedFrontend := nft.Clause{quotedSource, nft.LoadQuoted(r.WordsAfterAddr(0), r.ProtocolOffset, 1), nft.LoadQuoted(r.WordsAfterAddr(1), r.HeaderLen, 2)}
	if r.tunnel.On {
		stray.Add(nft.Clause{quotedSource, Addresses.Lookup()}, nft.Accept)
		stray.Add(sentSet(r.Family).Has(quotedFrontend), nft.Accept)
	}
	stray.Add(quotedFrontend, nft.Clause{netfilter.Guarded.Lookup()}, r.DropAs(netfilter.DirectReturn)) // its address may be one of the node's own
	// IPVS looks at the quoted source, but an ipset can match only the outer header. So copy the quoted source to the destination.
	// The two are already equal in a true error, so this rule changes only a forged error.
	stray.Add(nft.Clause{quotedSource, r.WriteAddr(r.DestOffset, nft.Register, nft.IPChecksum)})
	stray.Add(r.InIPSet(kubeproxy.Bound), r.DropAs(netfilter.DirectReturn))

	unrelated := r.Chain("unrelated-icmp")
	for _, isError := range icmpErrors(r.Family) {
		unrelated.Add(isError, nft.GoTo(stray.Name))
	}
	beforeIPVS.Add(nft.ProtocolIs(r.ICMP()), nft.CtState(expr.CtStateBitINVALID|expr.CtStateBitUNTRACKED), nft.GoTo(unrelated.Name))
}
