package proxier

import (
	"context"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// warmUp is the state of a real server under slow start, after the plan has newly chosen it (given it a weight above 0).
// Its weight climbs in steps, along the frontend's Ramp.
// The first real servers of a new virtual server get their full weight at once, since no warm real server could take their share.
type warmUp struct {
	began time.Time
	age   time.Duration // how far the weight has climbed; less than the time since began while a step is put off

	// created is set if the real server was created for this warm-up, so that its connection counter started at zero.
	created bool
	// own and others are the connection counters of this real server and of all others at the start of the warm-up. counted is set once they have been read.
	counted     bool
	own, others uint64
}

// warmUpOf returns a chosen real server's warm-up, or nil. That is a new warm-up, the present one, or one that an earlier proxy began.
func (s *virtualServer) warmUpOf(have *realServer, endpoint *plan.Endpoint, now time.Time) *warmUp {
	switch {
	case s.want.Ramp.Period == 0:
		return nil
	case have.weight == 0 && (have.phase == adopted || have.phase == draining):
		return &warmUp{began: now}
	case have.phase == adopted && s.settings.Scheduler == s.want.Settings.Scheduler: // under another scheduler, the kernel's weight is not from our ramp
		// The weight in the kernel shows how far the earlier proxy's warm-up had come.
		age := s.want.Ramp.Age(endpoint.Weight, have.weight)
		return &warmUp{began: now.Add(-age), age: age}
	default:
		return have.warmUp
	}
}

// weightOf returns the weight that a chosen endpoint should have. have is nil if it has no real server yet.
func (s *virtualServer) weightOf(endpoint *plan.Endpoint, have *realServer) uint32 {
	switch {
	case have == nil && s.state.exists() && !s.state.filling():
		return s.want.Ramp.Weight(endpoint.Weight, 0)
	case have == nil || have.phase != warming:
		return endpoint.Weight
	default:
		return s.want.Ramp.Weight(endpoint.Weight, have.warmUp.age)
	}
}

// runWarmUpPolls calls pollWarmUps whenever the loop asks for it, until ctx ends.
func (w worker) runWarmUpPolls(ctx context.Context, requests <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-requests:
			w.pollWarmUps(ctx)
		}
	}
}

// pollWarmUps has the loop queue the virtual servers that have a weight
// to raise. Under wrr it first reads their connection counters, which climb needs.
func (w worker) pollWarmUps(ctx context.Context) {
	var found warmUpsDue
	reals := 0
	for key, scheduler := range ask(ctx, w, func(p *Proxier) map[ipvs.Key]string { return p.servers.dueWarmUps(time.Now()) }) {
		due := realServerList{key: key}
		if scheduler == "wrr" {
			var err error
			due.reals, err = w.kernel.IPVS.RealServers(key)
			w.report.Failed(metrics.IPVS, err)
		}
		found = append(found, due)
		reals += len(due.reals)
		if reals >= realsPerRead {
			w.post(ctx, found.apply)
			found = nil
			reals = 0
		}
	}
	if len(found) > 0 {
		w.post(ctx, found.apply)
	}
}

// dueWarmUps returns the virtual servers that have a weight to raise, each with the name of its scheduler.
func (t *serverTable) dueWarmUps(now time.Time) map[ipvs.Key]string {
	due := map[ipvs.Key]string{}
	for server := range t.queue.each(toPollWarmUp) {
		// A virtual server whose write has failed is left to the retries, which back off.
		if !server.state.retrying && server.hasStepDue(now) {
			due[server.key] = server.settings.Scheduler
		}
	}
	return due
}

// warmUpsDue lists virtual servers that have a weight to raise. The lists of real servers are empty unless the scheduler is wrr.
type warmUpsDue []realServerList

func (all warmUpsDue) apply(p *Proxier) {
	for _, due := range all {
		if server := p.servers.byKey[due.key]; server != nil && server.isQueued(toPollWarmUp) && server.climb(due.reals, time.Now()) {
			p.servers.enqueue(server)
			p.wake.Raise()
		}
	}
}

func (s *virtualServer) hasStepDue(now time.Time) bool {
	return slices.ContainsFunc(s.reals, func(have realServer) bool {
		return have.phase == warming && (!have.warmUp.counted || s.weightAt(&have, now) != have.weight)
	})
}

// weightAt returns the weight that the ramp has for a real server that warms up.
func (s *virtualServer) weightAt(have *realServer, now time.Time) uint32 {
	endpoint := s.want.Endpoints.Find(have.addr)
	if endpoint == nil {
		return have.weight
	}
	return s.want.Ramp.Weight(endpoint.Weight, now.Sub(have.warmUp.began))
}

// climb advances the virtual server's warm-ups, and reports whether a weight must be written. found holds the kernel's counters, and may be empty.
//
// Each change of a weight makes wrr restart its round at the newest real server (ip_vs_wrr_dest_changed). On a quiet node,
// the steps would give that real server every connection. So all steps wait while a warming real server has had a connection,
// and one more would take it beyond its share. No step waits once some real server has reached the end of its ramp.
func (s *virtualServer) climb(found []ipvs.RealServer, now time.Time) bool {
	var connections, weights uint64
	counters := make(map[*realServer]*ipvs.RealServer, len(found))
	for i, f := range found {
		connections += f.Stats.Connections
		weights += uint64(f.Weight)
		counters[s.real(f.Addr)] = &found[i]
	}
	var steps, ends, ahead bool
	for i := range s.reals {
		have := &s.reals[i]
		if have.phase != warming {
			continue
		}
		weight := uint64(s.weightAt(have, now))
		own, others := have.warmUp.count(counters[have], connections)
		steps = steps || weight != uint64(have.weight)
		ends = ends || now.Sub(have.warmUp.began) >= s.want.Ramp.Period
		ahead = ahead || own > 0 && (own+1)*(weights-uint64(have.weight)+weight) > (own+others+1)*weight
	}
	if !ends && (!steps || ahead) {
		return false
	}
	for _, have := range s.reals {
		if have.phase == warming {
			have.warmUp.age = now.Sub(have.warmUp.began)
		}
	}
	return true
}

// count returns the connections that the real server and the others have had since the warm-up began.
func (w *warmUp) count(found *ipvs.RealServer, total uint64) (own, others uint64) {
	first := !w.counted
	w.counted = true
	if found == nil {
		return 0, 0
	}
	own = found.Stats.Connections
	others = total - found.Stats.Connections
	if w.created {
		own = max(own, uint64(found.Active)+uint64(found.Inactive)) // the statistics lag by up to 2 s
	} else if first {
		w.own = own
	}
	if first || others < w.others { // the sum falls when a real server is deleted
		w.others = others
	}
	return own - min(own, w.own), others - w.others
}
