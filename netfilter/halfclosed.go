package netfilter

import (
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// passRefreshes lets IPVS see the segments with which package halfclose restarts a connection's timer.
// It takes a chain of the output hook that runs before IPVS, and ahead of the drop of invalid segments.
// IPVS sends a refresh through that chain again, addressed to the endpoint, and there it is dropped.
func (r *ruleset) passRefreshes(output *chain) {
	refresh := r.chain("refresh-half-closed")
	r.forFrontends(refresh, accept)
	refresh.add(drop)
	output.add(ctState(expr.CtStateBitINVALID), isRefresh(), goTo(refresh.name))
}

// isRefresh matches a segment whose sequence number, acknowledgment number and data offset are all zero.
func isRefresh() clause {
	const sequenceOffset, length = 4, 9
	fields := loadTransport(register, sequenceOffset, length)
	return append(protocolIs(ipvs.TCP), fields, compare(expr.CmpOpEq, make([]byte, length)))
}
