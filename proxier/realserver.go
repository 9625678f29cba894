package proxier

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// realServer is what the kernel holds of one real server, and its phase.
type realServer struct {
	reading
	phase  realPhase
	origin origin
	warmUp *warmUp // only while warming
	drain  *drain  // only while draining
	// slotless is set if the real server has had weight 0 ever since we re-created it. It then has no slot in the scheduler's hash table.
	slotless bool
}

// realPhase is the life cycle of a real server. Only this file changes it.
//
//	adopted or created → warming → active ⇄ draining → deleted
//
// An endpoint is chosen if the plan gives it a weight above 0. Without slow start, warming is skipped.
// A real server can start to drain from any phase, and warms up again if it is chosen again.
type realPhase uint8

const (
	adopted  realPhase = iota // found in the kernel, and not yet compared with a plan
	warming                   // chosen, with a weight that climbs
	active                    // chosen, at its full weight
	draining                  // not chosen, at weight 0
)

// origin is what was last known of a real server's endpoint. It decides how a drain ends.
type origin uint8

const (
	runningEndpoint origin = iota
	terminatingEndpoint
	formerOwner // the endpoint belongs to a Service that has lost the virtual server
)

func originOf(endpoint *plan.Endpoint) origin {
	if endpoint.Origin.Terminating {
		return terminatingEndpoint
	}
	return runningEndpoint
}

// reading is a real server's values in the kernel, as last read or written.
type reading struct {
	addr   netip.AddrPort
	weight uint32
	// threshold is the upper connection threshold, in which a drain stores the start of its time limit.
	threshold     uint32
	forwarding    ipvs.Forwarding
	encapsulation ipvs.Encapsulation
	// limited is set if someone else has given the real server a connection threshold.
	limited bool
	// idle is set if the real server had weight 0 and no connections when it was read.
	idle bool
}

func observed(found ipvs.RealServer) reading {
	return reading{
		addr:          found.Addr,
		weight:        found.Weight,
		threshold:     found.UpperThreshold,
		forwarding:    found.Forwarding,
		encapsulation: found.Encapsulation,
		limited:       found.Limited(),
		idle:          found.Weight == 0 && found.Active == 0 && found.Inactive == 0,
	}
}

// written is what the kernel holds after a real server's creation or update.
func written(op ipvs.Op) reading {
	return reading{addr: op.Real, weight: op.Weight, threshold: op.UpperThreshold, forwarding: op.Forwarding, encapsulation: op.Encapsulation}
}

// sameAs reports whether two readings are equal in all fields but idle.
func (r reading) sameAs(other reading) bool {
	other.idle = r.idle
	return r == other
}

func (r reading) holds(op ipvs.Op) bool { return r.sameAs(written(op)) }

func (r *realServer) setReading(now reading) {
	r.reading = now
	r.slotless = r.slotless && now.weight == 0
}

func createdReal(endpoint *plan.Endpoint, op ipvs.Op, now time.Time) realServer {
	have := realServer{reading: written(op), phase: active, origin: originOf(endpoint)}
	if op.Weight < endpoint.Weight {
		have.phase = warming
		have.warmUp = &warmUp{began: now, created: true}
	}
	return have
}

// advanceReals sets each real server's phase from the wanted endpoints and the time. The diff then writes the weight for that phase.
// old is the frontend that was wanted before, or nil. It supplies the pod's name of an endpoint that has left.
func (s *virtualServer) advanceReals(old *plan.Frontend, now time.Time, drainTimeout time.Duration) {
	for i := range s.reals {
		have := &s.reals[i]
		endpoint := s.want.EndpointOf(have.addr)
		if endpoint != nil {
			have.origin = originOf(endpoint)
		}
		if endpoint == nil || endpoint.Weight == 0 {
			if have.phase != draining {
				have.drain = s.resumeDrain(endpoint, have, now)
				have.phase = draining
				have.warmUp = nil
				s.pollAt = now
			}
			if known := cmp.Or(endpoint, endpointFor(old, have.addr, false)); known != nil {
				have.drain.pod = known.Origin.Pod
			}
			s.updateDrain(have, endpoint, now, drainTimeout)
		} else if w := s.warmUpOf(have, endpoint, now); w != nil && now.Sub(w.began) < s.want.Ramp.Period {
			have.phase = warming
			have.warmUp = w
			have.drain = nil
		} else {
			have.phase = active
			have.warmUp = nil
			have.drain = nil
		}
	}
}
