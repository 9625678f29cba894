package proxier

import (
	"context"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
)

// Under slow start, a real server that is newly chosen warms up: its weight
// climbs along the frontend's ramp. Those that a virtual server is created with
// are warm at once, since no other could take their share.

// updateWarmUps starts, resumes and ends warm-ups. It must see the drains that updateDrains is about to call off.
func (s *virtualServer) updateWarmUps(now time.Time) {
	ramp := s.want.Ramp
	for i := range s.reals {
		have := &s.reals[i]
		adopted := have.adopted
		have.adopted = false
		if ramp.Period == 0 {
			have.chosenAt = nil
			continue
		}
		switch endpoint := s.want.Endpoints.Find(have.addr); {
		case endpoint == nil || endpoint.Weight == 0:
			have.chosenAt = nil
		case have.weight == 0 && (adopted || have.drain != nil):
			have.chosenAt = new(now)
		case adopted && s.settings.Scheduler == s.want.Settings.Scheduler: // else the weights are not ours
			// The kernel is the only state, and its weight tells how far the climb had come.
			have.chosenAt = new(now.Add(-ramp.Age(endpoint.Weight, have.weight)))
		}
		if have.chosenAt != nil && now.Sub(*have.chosenAt) >= ramp.Period {
			have.chosenAt = nil
		}
	}
}

// weightOf returns the weight that a chosen endpoint should have. have is nil if it has no real server yet.
func (s *virtualServer) weightOf(endpoint *plan.Endpoint, have *realServer, now time.Time) uint32 {
	switch {
	case have == nil && s.exists:
		return s.want.Ramp.Weight(endpoint.Weight, 0)
	case have == nil || have.chosenAt == nil:
		return endpoint.Weight
	default:
		return s.want.Ramp.Weight(endpoint.Weight, now.Sub(*have.chosenAt))
	}
}

// trackWarmUps keeps the virtual server among those that pollWarmUps looks at while it has any.
func (p *Proxier) trackWarmUps(server *virtualServer) {
	if server.want != nil && slices.ContainsFunc(server.reals, func(r realServer) bool { return r.chosenAt != nil }) {
		p.warming[server] = struct{}{}
	} else {
		delete(p.warming, server)
	}
}

// pollWarmUps queues the virtual servers that have a weight to raise.
func (p *Proxier) pollWarmUps(context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for server := range p.warming {
		// One whose write failed is left to the retries, which back off.
		if _, waiting := p.retry.servers[server]; !waiting && server.climbsAt(now) {
			p.enqueue(server)
			p.wake.Raise()
		}
	}
}

func (s *virtualServer) climbsAt(now time.Time) bool {
	return slices.ContainsFunc(s.reals, func(have realServer) bool {
		if have.chosenAt == nil {
			return false
		}
		endpoint := s.want.Endpoints.Find(have.addr)
		return endpoint != nil && s.weightOf(endpoint, &have, now) != have.weight
	})
}
