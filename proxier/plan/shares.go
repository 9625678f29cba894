package plan

import (
	"math"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func hasShares(rules []cluster.WeightRule) bool {
	return slices.ContainsFunc(rules, func(rule cluster.WeightRule) bool { return rule.Share > 0 })
}

// namesPods reports whether a rule selects certain pods, such as a canary's, and not a place.
func namesPods(rule cluster.WeightRule) bool {
	return rule.Subject == cluster.PodName || rule.Subject == cluster.ServiceName
}

// weightsByRule returns, for each rule, the weight that each of its endpoints gets. matched[i] is the number of endpoints
// that may get new connections and whose first matching rule is rule i.
func weightsByRule(rules []cluster.WeightRule, matched []int) []uint32 {
	if hasShares(rules) {
		return wholeWeights(sharesByRule(rules, matched), matched)
	}
	weights := make([]uint32, len(rules))
	for i, rule := range rules {
		weights[i] = rule.Weight
	}
	return weights
}

// sharesByRule returns, for each rule, the fraction of all connections that its endpoints get together.
//
// Rules with a percentage get that percentage. Rules with a plain weight divide the rest. If a rule matches no endpoint, its
// share goes to the other rules in proportion. Rules with a percentage that select pods, by name or by Service, get a part of that share
// only if no other rule can take it: the loss of a zone must not send more traffic to a canary pod.
func sharesByRule(rules []cluster.WeightRule, matched []int) []float64 {
	left := cluster.WholeShare
	plain := 0.0
	var ofPods, ofOthers cluster.Share // sums of the percentages of the rules that match an endpoint
	for i, rule := range rules {
		left -= rule.Share
		plain += float64(rule.Weight) * float64(matched[i])
		if matched[i] > 0 && namesPods(rule) {
			ofPods += rule.Share
		} else if matched[i] > 0 {
			ofOthers += rule.Share
		}
	}
	if ofOthers == 0 {
		left = cluster.WholeShare - ofPods
	}
	if plain == 0 {
		left = 0
	}
	shares := make([]float64, len(rules))
	pods := float64(ofPods) / float64(cluster.WholeShare)
	others := float64(ofOthers + left)
	if others == 0 {
		pods = 1
	}
	for i, rule := range rules {
		switch {
		case matched[i] == 0:
		case rule.Share > 0 && namesPods(rule):
			shares[i] = pods * float64(rule.Share) / float64(ofPods)
		case rule.Share > 0:
			shares[i] = (1 - pods) * float64(rule.Share) / others
		case left > 0:
			shares[i] = (1 - pods) * float64(left) / others * float64(rule.Weight) * float64(matched[i]) / plain
		}
	}
	return shares
}

// wholeWeights turns each rule's share into an integer weight for the rule's endpoints. It picks the weights that
// follow the shares most closely over a few hundred connections.
//
// In each cycle, wrr serves the heaviest endpoints first while the others wait (ip_vs_wrr_schedule). Large weights
// round less, but make the cycle and the wait longer. So the search minimises the sum of both errors.
func wholeWeights(shares []float64, matched []int) (best []uint32) {
	const (
		window        = 300 // connections
		absoluteError = 0.01
		relativeError = 0.1
		leastGain     = 0.001   // the smallest drop in error that is worth a longer cycle
		mostPicks     = 50      // of the lightest endpoint in a cycle; enough to meet both error bounds
		heaviest      = 1 << 20 // leaves room in 31 bits for the steps of slow start
	)
	each := make([]float64, len(shares))
	lightest := math.Inf(1)
	for i, share := range shares {
		if share > 0 {
			each[i] = share / float64(matched[i])
			lightest = min(lightest, each[i])
		}
	}
	leastError := math.Inf(1)
	for picks := 1.0; picks <= mostPicks; picks++ {
		weights := make([]uint32, len(shares))
		step := max(lightest/picks, slices.Max(each)/heaviest)
		cycle := 0.0
		for i := range weights {
			if each[i] > 0 {
				weights[i] = uint32(max(1, math.Round(each[i]/step)))
				cycle += float64(weights[i]) * float64(matched[i])
			}
		}
		var rounding, waiting float64
		near := true
		for i, share := range shares {
			if share > 0 {
				off := math.Abs(float64(weights[i])*float64(matched[i])/cycle - share)
				near = near && off <= min(absoluteError, relativeError*share)
				rounding = max(rounding, off)
				waiting = max(waiting, share*picksAhead(weights[i], weights, matched)/window)
			}
		}
		if waiting >= 2*leastError {
			break // waiting grows with picks, so no later try can be better
		}
		if near && rounding+waiting < leastError-leastGain || best == nil && picks == mostPicks {
			best = weights
			leastError = rounding + waiting
		}
	}
	return best
}

// picksAhead returns how many connections wrr gives to heavier endpoints, in one cycle, before an endpoint of this
// weight gets its first connection.
func picksAhead(weight uint32, weights []uint32, matched []int) (picks float64) {
	for i, other := range weights {
		picks += float64(other-min(other, weight)) * float64(matched[i])
	}
	return picks
}
