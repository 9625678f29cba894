package proxier

import (
	"math"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// drain is the state of a real server whose endpoint is not chosen: the plan lacks the endpoint, or gives it weight 0. The real server
// stays at weight 0, where it keeps its connections and gets no new ones. It is deleted when the drain is over.
type drain struct {
	began time.Time
	pod   string // as last known, for the dump
	end   drainEnd
	// timed is set if --drain-timeout applies to this drain. A Service's own drain timeout overrides that: see updateDrain.
	timed bool
	since time.Time // when end or timed last changed
	// deadline, unless it is zero, ends the drain even if connections remain. start is when its time limit began.
	start, deadline time.Time
	// hidesConnections is set if the real server may have connections that IPVS does not count. A count of zero then does not end the drain.
	hidesConnections bool
}

// drainEnd is what a drain waits for.
type drainEnd uint8

const (
	whenIdle     drainEnd = iota // the real server's connections have ended
	whenItLeaves                 // the endpoint has left the slice or stopped serving
	atOnce
)

// endOfDrain decides what a real server's drain waits for, and whether --drain-timeout limits it. It implements
// the table under "Draining" in docs/services.md. The endpoint is nil if it is in no EndpointSlice.
func endOfDrain(frontend *plan.Frontend, endpoint *plan.Endpoint, have *realServer) (end drainEnd, timed bool) {
	serving := endpoint != nil && endpoint.Serving()
	udp := frontend.Protocol() == ipvs.UDP
	switch {
	case have.origin == formerOwner:
		return atOnce, false
	case endpoint != nil && endpoint.Ejected() && (udp || endpoint.Ejection.Dead):
		return atOnce, false
	case udp && !serving:
		// A UDP flow never ends by itself: it would stay on the dead endpoint for as long as its client sends.
		return atOnce, false
	case udp && endpoint.Reason == plan.NotLocal && frontend.Kind != plan.ClusterIP:
		// The policy has become Local. After a pause, IPVS would still send the flow to the other node, but without masquerading it.
		return atOnce, false
	case endpoint != nil && endpoint.Reason == plan.InOtherPool:
		return whenIdle, false
	case serving && endpoint.Origin.Terminating:
		return whenItLeaves, false
	default:
		// Here UDP always gets the time limit: a client that reuses its ports would keep the real server busy for hours.
		return whenIdle, udp || endpoint == nil && have.origin == terminatingEndpoint
	}
}

func (d *drain) waitsForIdle() bool { return d.end == whenIdle && !d.hidesConnections }

func (d *drain) over(idle bool, now time.Time) bool {
	return d.end == atOnce || d.waitsForIdle() && idle || !d.deadline.IsZero() && !now.Before(d.deadline)
}

// cutsFlows reports whether the drain can end while flows remain. Those flows must then be deleted from conntrack.
func (d *drain) cutsFlows() bool { return d.end == atOnce || !d.deadline.IsZero() }

// A drain's deadline must outlive a restart, and the kernel is the only state. So the start of the time limit is stored
// in the real server's upper connection threshold, as seconds since thresholdEpoch. At weight 0 a threshold has no effect.
// A value below lowestThreshold is taken for a limit that a person has set, and not for a time.
const (
	thresholdEpoch  = 631_152_000 // the Unix time of 1990; the seconds since then fit 31 bits until 2058
	lowestThreshold = 100_000_000
)

func (d *drain) threshold() uint32 {
	if d.deadline.IsZero() {
		return 0
	}
	return uint32(min(max(d.start.Add(time.Second-1).Unix()-thresholdEpoch, 0), math.MaxInt32))
}

// resumeDrain returns a new drain. If an earlier proxy has stored a drain's start in the real server, the new drain continues from that time.
func (s *virtualServer) resumeDrain(endpoint *plan.Endpoint, have *realServer, now time.Time) *drain {
	began := time.Unix(thresholdEpoch+int64(have.threshold), 0)
	if have.weight != 0 || have.threshold < lowestThreshold || began.After(now.Add(time.Second)) {
		began = now
	} else if endpoint == nil && s.owner.Balancing.DrainTimeout == nil {
		// The earlier proxy gave this drain a deadline, and the Service sets no timeout of its own. So the pod was terminating when it left.
		have.origin = max(have.origin, terminatingEndpoint)
	}
	d := &drain{began: began, since: began}
	d.end, d.timed = endOfDrain(s.want, endpoint, have)
	return d
}

// updateDrain sets a drain's end and deadline from the endpoint's present state. The endpoint is nil if it is in no EndpointSlice.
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
		d.deadline = time.Time{} // no time limit: outlier detection has ejected the endpoint, but it may answer again soon
	case endpoint != nil && endpoint.Reason == plan.InOtherPool:
		d.deadline = time.Time{} // the endpoint is still in use, so its connections may stay
	case own != nil:
		d.start = d.began
		d.deadline = d.began.Add(*own)
	case d.timed:
		d.start = d.since
		d.deadline = d.since.Add(timeout)
	default:
		d.deadline = time.Time{}
	}
	// IPVS does not count all connections that have a DNAT. Our rules steer some clients, that is, redirect them to the ClusterIP by DNAT.
	// IPVS sees only the first packet of such a connection, and forgets the connection during a pause.
	// IPVS sees nothing of a connection that kube-proxy's DNAT rules have translated.
	// And the connections of a frontend with pools are counted in those pools.
	podGone := endpoint == nil && have.origin == terminatingEndpoint
	willBeCut := !d.deadline.IsZero() || endpoint != nil && endpoint.Ejected()
	hasDNAT := len(s.want.SteeredFrom) > 0 || s.flows.hasDNAT
	if pool := s.want.Pool; pool != nil {
		hasDNAT = pool.HasDNAT
	}
	d.hidesConnections = (hasDNAT || s.want.Choice != nil) && willBeCut && !podGone
}
