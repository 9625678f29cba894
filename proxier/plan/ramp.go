package plan

import (
	"time"
)

// Ramp is how the weight of a new endpoint climbs. Under the zero value it is full at once.
type Ramp struct {
	Period  time.Duration
	divisor uint32 // of the full weights
}

// rampSteps counts the weights on the way up, the full one included.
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

// Weight returns the weight of an endpoint that was chosen age ago.
func (r Ramp) Weight(full uint32, age time.Duration) uint32 {
	if age >= r.Period {
		return full
	}
	return r.atStep(full, 1+uint32((rampSteps-1)*age/r.Period))
}

// Age tells from a real server's weight how far it has climbed. A weight that
// is not on the ramp gives the whole period.
func (r Ramp) Age(full, weight uint32) time.Duration {
	for step := int64(rampSteps - 1); step > 0 && r.Period > 0; step-- {
		if r.atStep(full, uint32(step)) == weight {
			return time.Duration((int64(r.Period)*(step-1) + rampSteps - 2) / (rampSteps - 1)) // rounded up, into the step
		}
	}
	return r.Period
}

func (r Ramp) atStep(full, step uint32) uint32 {
	weight := full / rampSteps * step
	// A heavy endpoint has steps enough among the multiples of the divisor, which keep wrr's cycle short.
	if full >= rampSteps/2*r.divisor && weight > r.divisor {
		weight -= weight % r.divisor
	}
	return weight
}
