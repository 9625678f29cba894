package plan

import (
	"math"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// defaultWeight is the weight of an endpoint that no rule matches, in a Service that uses weights.
const defaultWeight = 100

// weigh applies the Service's weight rules to the chosen endpoints: those that may get new connections, which all have
// weight 1 so far. It rounds the weights to suit the scheduler. If the rules give every chosen endpoint weight 0, all get
// the same weight instead.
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
	if ipvs.SchedulerTakesTurns(p.settings.Scheduler) && !hasShares(p.rules.list) { // wholeWeights has already chosen the cycle for percentages
		shortenCycle(weights)
	}
	if p.settings.Scheduler == "mh" && !fitMaglev(weights) && !p.drawsGroups() {
		p.problem("weights are adjusted: with mh, one endpoint can get at most %d times the share of another; use wrr for a larger ratio", ipvs.MaglevTurns)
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

// scale returns what to divide each weight by, and what to multiply it by afterwards. Under slow start, this makes
// every weight a multiple of rampSteps. The factors depend only on the rules, never on the endpoints. Otherwise a
// restarted proxy could misjudge from a weight how far slow start has come.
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

// shortenCycle rounds the weights so that they have a large common divisor. The ratio of each weight to the lightest
// changes by 2.5% at most.
//
// wrr lowers a threshold from the highest weight in steps of that divisor. At each step it picks every real server
// whose weight reaches the threshold (ip_vs_wrr_schedule). With weights 100 and 33, the first server gets 67
// connections in a row. With 99 and 33 it gets 3. mh fills its table in similar runs (ip_vs_mh_populate), and with long
// runs the table is full before the last real servers get a slot.
func shortenCycle(weights []uint32) {
	const (
		shortEnough = 10 // weights stay exact if the heaviest is picked at most this often in a cycle
		tolerance   = 0.025
	)
	distinct := distinctWeights(weights)
	if len(distinct) == 0 || slices.Max(distinct) <= shortEnough*divisor(distinct) {
		return
	}
	// The loop ends: once the lightest is picked 20 times in a cycle, rounding is always within the tolerance.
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

// fitMaglev rounds the weights to the nearest ratios that mh can follow exactly. It changes nothing if mh can already follow
// them. Without the rounding, the kernel would cut off their low bits (ip_vs_mh_shift_weight). It returns false if the ratio
// of the heaviest to the lightest was too large for mh, and had to be reduced.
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

// distinctWeights returns the distinct weights above 0, in ascending order.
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
