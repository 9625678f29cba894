package plan

import (
	"math"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// defaultWeight is that of an endpoint which no rule matches, in a Service that has weights at all.
const defaultWeight = 100

// weigh gives the chosen endpoints, which all have weight 1, the weights that the Service asks for.
func (p *planner) weigh(endpoints Endpoints) {
	if p.rules == nil {
		return
	}
	ruleOf := make([]int, len(endpoints))
	matched := make([]int, len(p.rules.list))
	for i, e := range endpoints {
		if e.Weight > 0 {
			ruleOf[i] = p.rules.first(e.Origin)
			matched[ruleOf[i]]++
		}
	}
	byRule := weightsByRule(p.rules.list, matched)
	weights := make([]uint32, len(endpoints))
	for i, e := range endpoints {
		weights[i] = e.Weight * byRule[ruleOf[i]]
	}
	allZero := divisor(weights) == 0
	divide, multiply := p.scale()
	for i, e := range endpoints {
		if allZero {
			weights[i] = e.Weight * defaultWeight
		}
		weights[i] /= divide
	}
	if ipvs.SchedulerTakesTurns(p.settings.Scheduler) && !hasShares(p.rules.list) { // those have their shortest cycle
		shortenCycle(weights)
	}
	if p.settings.Scheduler == "mh" && !fitMaglev(weights) {
		p.problem("weights are narrowed: under mh no endpoint gets more than %d times another's share; use wrr for more", ipvs.MaglevTurns)
	}
	for i := range endpoints {
		switch e := &endpoints[i]; {
		case e.Weight == 0:
		case weights[i] == 0:
			e.Reason = ZeroWeight
		case allZero && e.Reason == Ready:
			e.Reason = AllZero
		}
		endpoints[i].Weight = weights[i] * multiply
	}
}

// scale makes every weight a multiple of rampSteps under slow start. It goes by
// the rules and not by the endpoints, or a restart could misread a weight.
func (p *planner) scale() (divide, multiply uint32) {
	switch asked := p.service.Balancing; {
	case asked.SlowStart == 0:
		return 1, 1
	case hasShares(asked.Weights), slices.ContainsFunc(asked.Weights, func(rule cluster.WeightRule) bool { return rule.Weight%rampSteps != 0 }):
		return 1, rampSteps
	default:
		return rampSteps, rampSteps
	}
}

// shortenCycle gives weights a large common divisor. It moves the ratio of each to the lightest by 2.5% at most.
//
// The kernel's wrr lowers a bar from the highest weight in steps of that
// divisor, and at each height picks every real server that reaches it. Under 100
// and 33, the first gets 67 connections in a row. Under 99 and 33 it gets 3.
// mh hands out its slots in such runs too, and has none left for the last in line.
func shortenCycle(weights []uint32) {
	const (
		shortEnough = 10 // picks of the heaviest in a cycle, for weights to stay exact
		tolerance   = 0.025
	)
	distinct := distinctWeights(weights)
	if len(distinct) == 0 || slices.Max(distinct) <= shortEnough*divisor(distinct) {
		return
	}
	// By 20 picks of the lightest, rounding is always within the tolerance.
	for picks := 1.0; ; picks++ {
		step := float64(distinct[0]) / picks
		if slices.ContainsFunc(distinct, func(weight uint32) bool {
			exact := float64(weight) / step
			return math.Abs(math.Round(exact)-exact) > tolerance*exact
		}) {
			continue
		}
		for i, weight := range weights {
			weights[i] = uint32(math.Round(float64(weight)/step) * math.Round(step))
		}
		return
	}
}

// fitMaglev moves weights to the nearest ratios that mh follows as they are, and
// reports whether it has room for the widest. The kernel would cut off low bits instead.
func fitMaglev(weights []uint32) bool {
	distinct := distinctWeights(weights)
	if len(distinct) == 0 || slices.Max(distinct) <= ipvs.MaglevTurns*divisor(distinct) {
		return true
	}
	lightest := float64(distinct[0])
	heaviest := float64(slices.Max(distinct))
	turns := func(weight uint32, step float64) float64 { return max(1, math.Round(float64(weight)/step)) }
	var best float64
	for most, leastError := float64(ipvs.MaglevTurns), math.Inf(1); most >= 1; most-- {
		step := heaviest / most
		worst := 0.0
		for _, weight := range distinct {
			worst = max(worst, math.Abs(turns(weight, step)*step/float64(weight)-1))
		}
		if worst < leastError {
			best = step
			leastError = worst
		}
	}
	for i, weight := range weights {
		if weight > 0 {
			weights[i] = uint32(turns(weight, best) * max(1, math.Floor(best)))
		}
	}
	return heaviest <= ipvs.MaglevTurns*lightest
}

// Cycle returns after how many connections wrr has given every endpoint its share.
func (e Endpoints) Cycle() (connections uint64) {
	var common uint32
	for _, endpoint := range e {
		connections += uint64(endpoint.Weight)
		common = gcd(common, endpoint.Weight)
	}
	return connections / uint64(max(common, 1))
}

// distinctWeights returns those above 0, in order.
func distinctWeights(weights []uint32) []uint32 {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(weights))), func(weight uint32) bool { return weight == 0 })
}

// divisor returns the greatest common divisor, or 0 if all weights are 0.
func divisor(weights []uint32) (common uint32) {
	for _, weight := range weights {
		common = gcd(common, weight)
	}
	return common
}

func gcd(a, b uint32) uint32 {
	for b != 0 {
		a %= b
		a, b = b, a
	}
	return a
}
