package proxier

import (
	"math"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// drain is the state of a real server whose endpoint is not chosen. It stays
// at weight 0, where it keeps its connections and gets no new ones.
type drain struct {
	began time.Time
	pod   string // as last known, for the dump
	end   drainEnd
	// timed is set if --drain-timeout applies to it.
	timed bool
	since time.Time // when either of the two last changed
	// deadline, unless zero, ends the drain whatever connections remain. It is counted from start.
	start, deadline time.Time
	// hidesConnections is set if IPVS's count may miss some that should last until the deadline.
	hidesConnections bool
}

// drainEnd is what a drain waits for.
type drainEnd uint8

const (
	whenIdle     drainEnd = iota // its connections have ended
	whenItLeaves                 // its endpoint has left the slice or stopped serving
	atOnce
)

// endOfDrain is the table under "Draining" in docs/services.md. The endpoint is nil if it is in no slice.
func endOfDrain(frontend *plan.Frontend, endpoint *plan.Endpoint, have *realServer) (end drainEnd, timed bool) {
	serving := endpoint != nil && endpoint.Serving()
	udp := frontend.Key.Protocol == ipvs.UDP
	switch {
	case have.origin == formerOwner:
		return atOnce, false
	case endpoint != nil && endpoint.Ejected() && (udp || endpoint.Ejection.Dead):
		return atOnce, false
	case udp && !serving:
		// UDP has no end to wait for: a flow would stay on the dead endpoint as long as it sends.
		return atOnce, false
	case udp && endpoint.Reason == plan.NotLocal && frontend.Kind != plan.ClusterIP:
		// After a pause IPVS would still send the flow to that node, but unmasqueraded.
		return atOnce, false
	case serving && endpoint.Origin.Terminating:
		return whenItLeaves, false
	default:
		// A UDP client that reuses its ports would keep the real server busy for hours.
		return whenIdle, udp || endpoint == nil && have.origin == terminatingEndpoint
	}
}

func (d *drain) waitsForIdle() bool { return d.end == whenIdle && !d.hidesConnections }

func (d *drain) over(idle bool, now time.Time) bool {
	return d.end == atOnce || d.waitsForIdle() && idle || !d.deadline.IsZero() && !now.Before(d.deadline)
}

// cutsFlows reports whether the drain ends whatever flows remain.
func (d *drain) cutsFlows() bool { return d.end == atOnce || !d.deadline.IsZero() }

// The kernel is the only state, so a drain with a deadline keeps its start in
// the real server's upper threshold, which means nothing at weight 0. It counts
// seconds from thresholdEpoch. No limit that a person would set is as high as lowestThreshold.
const (
	thresholdEpoch  = 631_152_000 // the Unix time of 1990, so that it fits 31 bits until 2058
	lowestThreshold = 100_000_000
)

func (d *drain) threshold() uint32 {
	if d.deadline.IsZero() {
		return 0
	}
	return uint32(min(max(d.start.Add(time.Second-1).Unix()-thresholdEpoch, 0), math.MaxInt32))
}

// resumeDrain starts a drain, or goes on with the one whose start an earlier proxy left in the kernel.
func (s *virtualServer) resumeDrain(endpoint *plan.Endpoint, have *realServer, now time.Time) *drain {
	began := time.Unix(thresholdEpoch+int64(have.threshold), 0)
	if have.weight != 0 || have.threshold < lowestThreshold || began.After(now.Add(time.Second)) {
		began = now
	} else if endpoint == nil && s.owner.Balancing.DrainTimeout == nil {
		// Only a pod that left while terminating gets a deadline, unless the Service gives every drain one.
		have.origin = max(have.origin, terminatingEndpoint)
	}
	d := &drain{began: began, since: began}
	d.end, d.timed = endOfDrain(s.want, endpoint, have)
	return d
}

// updateDrain gives a drain the end and the deadline that its endpoint, which may be nil, now calls for.
func (s *virtualServer) updateDrain(have *realServer, endpoint *plan.Endpoint, now time.Time, timeout time.Duration) {
	d := have.drain
	if end, timed := endOfDrain(s.want, endpoint, have); d.end != end || d.timed != timed {
		d.end = end
		d.timed = timed
		d.since = now
		s.pollAt = now
	}
	switch own := s.owner.Balancing.DrainTimeout; {
	case endpoint != nil && endpoint.Reason == plan.Ejected && endpoint.Origin.Ready:
		d.deadline = time.Time{} // a short silence must cost its connections nothing
	case own != nil:
		d.start = d.began
		d.deadline = d.began.Add(*own)
	case d.timed:
		d.start = d.since
		d.deadline = d.since.Add(timeout)
	default:
		d.deadline = time.Time{}
	}
	// IPVS sees only the first packet of a steered client, and forgets it during a pause.
	// It sees nothing of a connection that kube-proxy's DNAT carries.
	podGone := endpoint == nil && have.origin == terminatingEndpoint
	willBeCut := !d.deadline.IsZero() || endpoint != nil && endpoint.Ejected()
	hasDNAT := len(s.want.SteeredFrom) > 0 || s.flows.hasDNAT
	d.hidesConnections = hasDNAT && willBeCut && !podGone
}
