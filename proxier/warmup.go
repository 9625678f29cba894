package proxier

import (
	"context"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// warmUp is the state of a real server that is newly chosen under slow start:
// its weight climbs along the frontend's ramp. Those that a virtual server is
// created with are warm at once, since no other could take their share.
type warmUp struct {
	began time.Time
	age   time.Duration // on the ramp; it lags while a step is put off

	// created is set if the real server's counters began with the warm-up.
	created bool
	// counted is set once own and others hold the connections that had been made before it.
	counted     bool
	own, others uint64
}

// warmUpOf starts, resumes or goes on with the warm-up of a chosen real server. It returns nil if there is none.
func (s *virtualServer) warmUpOf(have *realServer, endpoint *plan.Endpoint, now time.Time) *warmUp {
	switch {
	case s.want.Ramp.Period == 0:
		return nil
	case have.weight == 0 && (have.phase == adopted || have.phase == draining):
		return &warmUp{began: now}
	case have.phase == adopted && s.settings.Scheduler == s.want.Settings.Scheduler: // else the weights are not ours
		// The kernel is the only state, and its weight tells how far the climb had come.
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

// pollWarmUps has the virtual servers queued that have a weight to raise.
func (r worker) pollWarmUps(ctx context.Context) {
	var found warmUpsDue
	reals := 0
	for key, scheduler := range ask(ctx, r, func(p *Proxier) map[ipvs.Key]string { return p.servers.dueWarmUps(time.Now()) }) {
		due := realServerList{key: key}
		if scheduler == "wrr" {
			var err error
			due.reals, err = r.kernel.IPVS.RealServers(key)
			r.report.Failed(metrics.IPVS, err)
		}
		found = append(found, due)
		reals = reals + len(due.reals)
		if reals >= realsPerRead {
			r.post(ctx, found.apply)
			found = nil
			reals = 0
		}
	}
	if len(found) > 0 {
		r.post(ctx, found.apply)
	}
}

// dueWarmUps returns the virtual servers that have a step to take, with their schedulers.
func (t *serverTable) dueWarmUps(now time.Time) map[ipvs.Key]string {
	due := map[ipvs.Key]string{}
	for server := range t.queue.each(toPollWarmUp) {
		// One whose write failed is left to the retries, which back off.
		if !server.state.retrying && server.hasStepDue(now) {
			due[server.key] = server.settings.Scheduler
		}
	}
	return due
}

// warmUpsDue has the real servers' counters only under wrr.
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

// climb moves the warm-ups on, and reports whether a weight is to be written. found may be empty.
//
// Each write makes wrr start its round again at the newest real server, so on a
// quiet node the steps would hand that one every connection. They therefore wait
// while one more would be beyond a real server's share. The last step never waits.
func (s *virtualServer) climb(found []ipvs.RealServer, now time.Time) bool {
	var connections, weights uint64
	counters := make(map[*realServer]*ipvs.RealServer, len(found))
	for i, f := range found {
		connections = connections + f.Stats.Connections
		weights = weights + uint64(f.Weight)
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
	if first || others < w.others { // a real server has gone, with its count
		w.others = others
	}
	return own - min(own, w.own), others - w.others
}
