package plan

import (
	"time"
)

// Ramp is a frontend's slow start: a new endpoint's weight rises in steps over Period. With the zero Ramp, an endpoint
// has its full weight at once.
type Ramp struct {
	Period  time.Duration
	divisor uint32 // the greatest common divisor of the endpoints' full weights
}

// rampSteps is the number of weights that an endpoint has during slow start, including its full weight.
const rampSteps = 10

func (p *planner) ramp(endpoints Endpoints) Ramp {
	if p.rules == nil || p.service.Balancing.SlowStart == 0 {
		return Ramp{}
	}
	ramp := Ramp{Period: p.service.Balancing.SlowStart}
	for _, e := range endpoints {
		ramp.divisor = gcd(ramp.divisor, e.Weight)
	}
	return ramp
}

// Weight returns the weight of an endpoint whose slow start began age ago. full is the endpoint's weight after slow start.
func (r Ramp) Weight(full uint32, age time.Duration) uint32 {
	if age >= r.Period {
		return full
	}
	return r.atStep(full, 1+uint32((rampSteps-1)*age/r.Period))
}

// Age is the inverse of Weight: it returns how long ago slow start began, given a real server's present weight. It
// returns the whole Period if no step of the ramp has that weight.
func (r Ramp) Age(full, weight uint32) time.Duration {
	for step := int64(rampSteps - 1); step > 0 && r.Period > 0; step-- {
		if r.atStep(full, uint32(step)) == weight {
			return time.Duration((int64(r.Period)*(step-1) + rampSteps - 2) / (rampSteps - 1)) // rounded up, so that Weight gives the same step
		}
	}
	return r.Period
}

func (r Ramp) atStep(full, step uint32) uint32 {
	weight := full / rampSteps * step
	// Round down to a multiple of the divisor, if the full weight is large enough to still rise in several steps. A
	// large common divisor keeps wrr's cycle short (ip_vs_wrr_gcd_weight).
	if full >= rampSteps/2*r.divisor && weight > r.divisor {
		weight -= weight % r.divisor
	}
	return weight
}
