package pools

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// simulate sends connections through the counters of a chain, each of which starts at a random value.
// It returns, for each connection, the index of the fraction whose pool gets it.
func simulate(random *rand.Rand, fractions []float64, connections int) []int {
	var shares []plan.PoolShare
	for i, fraction := range fractions {
		shares = append(shares, plan.PoolShare{Pool: ipvs.MarkKey(uint32(i), false), Fraction: fraction})
	}
	draws := drawsFor(shares)
	counters := make([]uint32, len(draws))
	for i, draw := range draws {
		counters[i] = random.Uint32N(draw.OneIn)
	}
	picks := make([]int, connections)
	for n := range picks {
		for i, draw := range draws {
			counters[i] = (counters[i] + 1) % draw.OneIn
			if counters[i] == 0 {
				picks[n] = int(draw.Mark)
				break
			}
		}
	}
	return picks
}

// worstError returns by how many percentage points a pool misses its share, in the worst run of window connections.
func worstError(picks []int, fractions []float64, window int) (points float64) {
	counts := make([]int, len(fractions))
	for n, pool := range picks {
		counts[pool]++
		if n >= window {
			counts[picks[n-window]]--
		}
		for i := 0; n >= window-1 && i < len(fractions); i++ {
			points = max(points, 100*math.Abs(float64(counts[i])/float64(window)-fractions[i]))
		}
	}
	return points
}

// splits returns ways to divide the connections among a number of groups.
func splits(random *rand.Rand, groups int) map[string][]float64 {
	withRest := func(each float64) []float64 {
		return append(slices.Repeat([]float64{each}, groups-1), 1-each*float64(groups-1))
	}
	all := map[string][]float64{"equal": withRest(1 / float64(groups)), "1% each": withRest(0.01), "0.7% each": withRest(0.007)}
	for try := range 5 {
		fractions := make([]float64, groups)
		sum := 0.0
		for i := range fractions {
			fractions[i] = random.ExpFloat64()
			sum += fractions[i]
		}
		for i := range fractions {
			fractions[i] /= sum
		}
		all[fmt.Sprint("random ", try)] = fractions
	}
	return all
}

func TestSharesHoldOverAnyRunOfConnections(t *testing.T) {
	const fewGroups = 4
	for groups := 1; groups <= 64; groups++ {
		for name, fractions := range splits(rand.New(rand.NewPCG(1, uint64(groups))), groups) {
			picks := simulate(rand.New(rand.NewPCG(2, uint64(groups))), fractions, 4000)
			if points := worstError(picks, fractions, 1000); points > 3 {
				t.Errorf("%d groups, %s: %.1f points off over 1,000 connections", groups, name, points)
			}
			if points := worstError(picks, fractions, 300); groups <= fewGroups && points > 2 {
				t.Errorf("%d groups, %s: %.1f points off over 300 connections", groups, name, points)
			}
		}
	}
}

func TestATinyShareIsWithinATenthOfItself(t *testing.T) {
	const connections = 400_000
	fractions := []float64{0.0001, 0.0003, 0.0017, 0.013, 0.3, 0.6849}
	counts := make([]float64, len(fractions))
	for _, pool := range simulate(rand.New(rand.NewPCG(3, 4)), fractions, connections) {
		counts[pool]++
	}
	for i, fraction := range fractions {
		if want := fraction * connections; math.Abs(counts[i]-want) > want/10 {
			t.Errorf("the share %v gets %v of %d connections, want about %v", fraction, counts[i], connections, want)
		}
	}
}
