package plan

import (
	"iter"
	"net/netip"
)

// OwnersOfAddresses returns the best claim on each address that the claims bind to kube-ipvs0. A packet to a port that
// no Service declares counts for that claim's Service. A pool has no address, and is skipped.
func OwnersOfAddresses(claims iter.Seq[Claim]) map[netip.Addr]Claim {
	best := map[netip.Addr]Claim{}
	for claim := range claims {
		if claim.Frontend.Pool != nil || claim.Frontend.Placement != Bound {
			continue
		}
		addr := claim.Frontend.Key.Addr.Addr()
		if other, found := best[addr]; !found || claim.Beats(other) {
			best[addr] = claim
		}
	}
	return best
}
