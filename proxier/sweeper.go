package proxier

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// A sweeper is a goroutine that scans conntrack and deletes stale flows. After a scan it rests for the scan's time multiplied by
// one of these factors. The rest is capped at longestRetryWait, but is never shorter than the scan. After a failed scan it is
// at least longestRetryWait.
//
// The UDP sweeper rests briefly, because a stale UDP flow loses packets until the next scan. A stale TCP or SCTP flow is rare.
// But when outlier detection has ejected an endpoint, clients do wait for the scan, so the factor then falls to udpRest.
const udpRest, streamRest = 1, 19

// sweepQueue holds the requests for one sweeper. Removing stale flows takes a scan of the
// whole conntrack table, so that runs beside the loop, and one scan serves all waiting requests.
type sweepQueue struct {
	waiting  map[ipvs.Key]*sweep
	scanning map[ipvs.Key]*sweep // nil while the sweeper is idle
	batches  chan sweepBatch
	urgent   wait.Signal // raised when a waiting request has an ejected endpoint
}

// sweepBatch holds the requests for one scan. The sweeper passes it back to the loop after the scan and the rest.
type sweepBatch struct {
	from    *sweepQueue // only the loop may use it
	sweeps  map[ipvs.Key]*sweep
	endRest wait.Signal
	failed  bool
}

func newSweepQueue() *sweepQueue {
	return &sweepQueue{waiting: map[ipvs.Key]*sweep{}, batches: make(chan sweepBatch, 1), urgent: wait.NewSignal()}
}

// request asks for the flows to a virtual server to be checked against its frontend. cuts names endpoints whose flows are to be deleted.
// untranslated says that flows may have begun while our rules were missing. Waiting requests for one virtual server are merged.
func (q *sweepQueue) request(key ipvs.Key, frontend *plan.Frontend, cuts []cut, untranslated bool) *sweep {
	s := q.waiting[key]
	if s == nil {
		s = &sweep{}
		q.waiting[key] = s
	}
	s.frontend.Store(frontend)
	if ejectsMore(nil, frontend) {
		q.urgent.Raise()
	}
	s.untranslated = s.untranslated || untranslated
	if s.cut == nil && len(cuts) > 0 {
		s.cut = map[cut]bool{}
	}
	for _, c := range cuts {
		s.cut[c] = true
	}
	return s
}

// looksForDNAT reports whether a virtual server waits for a scan to tell if it has flows with a DNAT.
func (q *sweepQueue) looksForDNAT(key ipvs.Key) bool {
	for _, s := range [...]*sweep{q.waiting[key], q.scanning[key]} {
		if s != nil && s.looksForDNAT {
			return true
		}
	}
	return false
}

// update gives a virtual server's waiting or running request the new frontend.
func (q *sweepQueue) update(key ipvs.Key, frontend *plan.Frontend) {
	for _, s := range [...]*sweep{q.waiting[key], q.scanning[key]} {
		if s != nil {
			s.frontend.Store(frontend)
		}
	}
}

// handOver gives the waiting requests to the sweeper, if it is idle.
func (q *sweepQueue) handOver() {
	if q.scanning == nil && len(q.waiting) > 0 {
		q.scanning = q.waiting
		q.waiting = map[ipvs.Key]*sweep{}
		q.urgent = wait.NewSignal()
		q.batches <- sweepBatch{from: q, sweeps: q.scanning, endRest: q.urgent}
	}
}

// finish runs on the loop. It requests a failed batch again, and gives the sweeper its next batch.
func (b sweepBatch) finish(p *Proxier) {
	if b.failed {
		for key, s := range b.sweeps {
			again := b.from.request(key, s.frontend.Load(), slices.Collect(maps.Keys(s.cut)), s.untranslated)
			again.looksForDNAT = again.looksForDNAT || s.looksForDNAT
			again.lostRanges = append(again.lostRanges, s.lostRanges...)
		}
	} else {
		p.flows.learnDNAT(b.sweeps)
	}
	b.from.scanning = nil
	b.from.handOver()
}

// sweeper runs until ctx ends. For each batch it scans conntrack, rests, and passes the batch back to the loop.
func (w worker) sweeper(ctx context.Context, batches <-chan sweepBatch, restFactor int) {
	for {
		select {
		case <-ctx.Done():
			return
		case batch := <-batches:
			start := time.Now()
			err := w.deleteFlows(ctx, batch.sweeps)
			took := time.Since(start)
			least := took * udpRest
			batch.failed = err != nil
			if batch.failed && ctx.Err() == nil {
				w.report.Log.Error("Cannot remove stale flows; will retry", zap.Error(err))
				least = max(least, longestRetryWait)
			}
			wait.Sleep(ctx, least)
			select {
			case <-ctx.Done():
			case <-batch.endRest:
			case <-time.After(min(took*time.Duration(restFactor), longestRetryWait) - least):
			}
			w.post(ctx, batch.finish)
		}
	}
}

// deleteFlows deletes the stale flows of a batch. It scans conntrack once for each protocol and IP family in the batch.
func (w worker) deleteFlows(ctx context.Context, sweeps map[ipvs.Key]*sweep) error {
	needsAll := map[conntrack.Filter]bool{}
	for key, s := range sweeps {
		filter := conntrack.Filter{Protocol: uint8(key.Protocol), IPv6: key.Addr.Addr().Is6()}
		needsAll[filter] = needsAll[filter] || key.Protocol == ipvs.UDP || len(s.cut) > 0 || s.looksForDNAT
	}
	find := sweepFinder(sweeps)
	start := time.Now()
	var deletedIPv4, deletedIPv6 int
	var errs []error
	for filter, all := range needsAll {
		filter.Unreplied = !all
		protocol := ipvs.Protocol(filter.Protocol)
		deleted, err := w.kernel.Flows.Delete(ctx, filter, func(flow conntrack.Flow) bool {
			s := find(ipvs.Key{Addr: flow.Destination, Protocol: protocol})
			return s != nil && s.deletes(protocol, flow)
		})
		errs = append(errs, err)
		if filter.IPv6 {
			deletedIPv6 += deleted
		} else {
			deletedIPv4 += deleted
		}
	}
	w.report.Observer.Swept(time.Since(start), deletedIPv4, deletedIPv6)
	w.report.Log.Debug("Swept flows", zap.Int("scans", len(needsAll)), zap.Int("deleted", deletedIPv4+deletedIPv6))
	return errors.Join(errs...)
}

// sweepFinder returns a function that finds the request for a flow's destination, or nil. The destination may lie in a port range.
func sweepFinder(sweeps map[ipvs.Key]*sweep) func(destination ipvs.Key) *sweep {
	type rangeSweep struct {
		ports cluster.PortRange
		sweep *sweep
	}
	// A port may have passed from one frontend to another, so the present ranges come before the lost ones.
	byAddr := map[netip.Addr][]rangeSweep{}
	for key, s := range sweeps {
		addr := key.Addr.Addr()
		if frontend := s.frontend.Load(); frontend != nil {
			for _, ports := range frontend.Ranges {
				byAddr[addr] = slices.Insert(byAddr[addr], 0, rangeSweep{ports, s})
			}
		}
		for _, ports := range s.lostRanges {
			byAddr[addr] = append(byAddr[addr], rangeSweep{ports, s})
		}
	}
	return func(destination ipvs.Key) *sweep {
		exact := sweeps[destination]
		if exact != nil && exact.frontend.Load() != nil {
			return exact
		}
		for _, r := range byAddr[destination.Addr.Addr()] {
			if r.ports.Contains(destination.Protocol, destination.Addr.Port()) {
				return r.sweep
			}
		}
		return exact
	}
}
