package netfilter

import (
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// passRefreshes lets IPVS see a refresh: a segment with which package halfclose restarts a connection's timer.
// output is a chain of the output hook that runs before IPVS. The rule must precede the drop of invalid segments.
// A refresh for a Service's port is accepted, and any other refresh is dropped. So when IPVS sends the refresh
// through output again, addressed to the endpoint, the refresh is dropped.
func (r *Ruleset) passRefreshes(output *nft.Chain) {
	refresh := r.Chain("refresh-half-closed")
	r.forFrontends(refresh, nft.Accept)
	refresh.Add(nft.Drop)
	output.Add(nft.CtState(expr.CtStateBitINVALID), isRefresh(), nft.GoTo(refresh.Name))
}

// isRefresh matches a segment whose sequence number, acknowledgment number and data offset are all zero.
func isRefresh() nft.Clause {
	const sequenceOffset, length = 4, 9
	fields := nft.LoadTransport(nft.Register, sequenceOffset, length)
	return append(nft.ProtocolIs(ipvs.TCP), fields, nft.Compare(expr.CmpOpEq, make([]byte, length)))
}
