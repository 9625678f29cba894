package plan

import (
	"math"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
)

// defaultWeight is that of an endpoint which no rule matches, in a Service that has weights at all.
const defaultWeight = 100

// weigh gives the chosen endpoints, which all have weight 1, the weights that the Service asks for.
func (p *planner) weigh(endpoints Endpoints) {
	if !p.weighted {
		return
	}
	weights := make([]uint32, len(endpoints))
	for i, e := range endpoints {
		weights[i] = e.Weight * ruleWeight(p.service.Balancing.Weights, e.Origin)
	}
	if divisor(weights) == 0 { // none would be left, so all are used alike
		for i, e := range endpoints {
			weights[i] = e.Weight * defaultWeight
		}
	}
	if p.settings.Scheduler == "wrr" {
		shortenCycle(weights)
	}
	scale := uint32(1)
	if p.service.Balancing.SlowStart > 0 && divisor(weights)%rampSteps != 0 {
		scale = rampSteps // room to climb
	}
	for i := range endpoints {
		e := &endpoints[i]
		if e.Weight > 0 && weights[i] == 0 {
			e.Reason = ZeroWeight
		}
		e.Weight = weights[i] * scale
	}
}

func ruleWeight(rules []cluster.WeightRule, endpoint *cluster.Endpoint) uint32 {
	for _, rule := range rules {
		if rule.Matches(endpoint) {
			return rule.Weight
		}
	}
	return defaultWeight
}

// shortenCycle moves weights by 2.5% at most, so that they have a large common divisor.
//
// The kernel's wrr lowers a bar from the highest weight in steps of that
// divisor, and at each height picks every real server that reaches it. Under 100
// and 33, the first gets 67 connections in a row. Under 99 and 33 it gets 3.
func shortenCycle(weights []uint32) {
	const (
		shortEnough = 10 // picks of the lightest in a cycle, for weights to stay exact
		tolerance   = 0.025
	)
	distinct := slices.Compact(slices.Sorted(slices.Values(weights)))
	distinct = slices.DeleteFunc(distinct, func(weight uint32) bool { return weight == 0 })
	if len(distinct) == 0 || distinct[0] <= shortEnough*divisor(distinct) {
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

// divisor returns the greatest common divisor, or 0 if all weights are 0.
func divisor(weights []uint32) (common uint32) {
	for _, weight := range weights {
		common = gcd(common, weight)
	}
	return common
}

func gcd(a, b uint32) uint32 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
