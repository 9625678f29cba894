package pools

import (
	"cmp"
	"math"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// precision is the part of its own share that a pool may fall short by.
const precision = 0.001

// drawsFor returns draws that give each pool its share.
//
// A draw takes every nth of the connections that come to it, so it is never more than one connection off, over any run of connections.
// A share that is no such fraction is a sum of them: 30% is every 4th connection, and then every 15th of the others.
// Each draw takes as much as it can without taking too much. What is still owed shrinks quadratically, so four draws are enough for any share.
// The largest pool needs no counter: it gets what is left.
func drawsFor(shares []plan.PoolShare) (draws []netfilter.Draw) {
	shares = slices.Clone(shares)
	slices.SortStableFunc(shares, func(a, b plan.PoolShare) int { return cmp.Compare(a.Fraction, b.Fraction) })
	last := len(shares) - 1
	left := 1.0 // the fraction of all connections that comes to the next draw
	for _, share := range shares[:last] {
		for owed := share.Fraction; owed > precision*share.Fraction; {
			const roundingError = 1e-6
			n := min(math.Ceil(left/owed-roundingError), math.MaxUint32)
			draws = append(draws, netfilter.Draw{OneIn: uint32(n), Mark: share.Pool.Fwmark})
			owed -= left / n
			left -= left / n
		}
	}
	return append(draws, netfilter.Draw{OneIn: 1, Mark: shares[last].Pool.Fwmark})
}
