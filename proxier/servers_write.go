package proxier

import (
	"errors"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// opsPerBatch is about how many writes are sent to the kernel together. It bounds the memory of a large sync.
const opsPerBatch = 1024

// addChosenStage returns the write stage that creates or updates the virtual servers and their chosen real servers, which are those
// with a planned weight above 0. A virtual server for which mustWait is true is left to a retry.
func (t *serverTable) addChosenStage(mustWait func(*virtualServer) bool) stage {
	diff := func(ops []ipvs.Op, s *virtualServer) []ipvs.Op {
		if mustWait(s) {
			t.retry(s, errHeldBack)
			return ops
		}
		return s.chosenOps(ops, t.config)
	}
	return stage{write: func(r *round) { t.write(r, r.batch, diff) }}
}

// drainStage returns the write stage that sets the real servers that are not chosen to weight 0, and deletes those whose drain is over.
// It skips a virtual server for which mustWait is true.
func (t *serverTable) drainStage(mustWait func(*virtualServer) bool) stage {
	return stage{write: func(r *round) {
		t.write(r, r.batch, func(ops []ipvs.Op, s *virtualServer) []ipvs.Op {
			if mustWait(s) {
				return ops
			}
			return s.drainOps(ops, r.Now)
		})
	}}
}

// deleteOrphansStage returns the write stage that deletes the virtual servers that no Service wants.
// It skips a virtual server for which mustWait is true.
func (t *serverTable) deleteOrphansStage(mustWait func(*virtualServer) bool) stage {
	return stage{write: func(r *round) { t.deleteOrphans(r, mustWait) }, removes: true}
}

func (t *serverTable) deleteOrphans(r *round, mustWait func(*virtualServer) bool) {
	gone := func(s *virtualServer) bool { return !s.state.exists() && !s.state.unknown() }
	t.write(r, r.orphans, func(ops []ipvs.Op, s *virtualServer) []ipvs.Op {
		if gone(s) || mustWait(s) {
			return ops
		}
		s.state.deleting()
		return append(ops, ipvs.Op{Verb: ipvs.DeleteVirtual, Key: s.key})
	})
	for _, server := range r.orphans {
		if gone(server) {
			t.remove(server)
		}
	}
}

// write calls diff for each virtual server, and applies the operations in batches. A large
// Service's virtual server gets at most objectsPerSync operations, and is queued again for the rest.
func (t *serverTable) write(r *round, servers []*virtualServer, diff func([]ipvs.Op, *virtualServer) []ipvs.Op) {
	var ops []ipvs.Op
	type span struct {
		end int  // the index after a virtual server's last operation
		cut bool // the virtual server has more operations, which wait for a later sync
	}
	var spans []span
	t.noteSorted(servers)
	for len(servers) > 0 {
		ops = ops[:0]
		spans = spans[:0]
		for len(spans) < len(servers) && len(ops) < opsPerBatch {
			server := servers[len(spans)]
			start := len(ops)
			ops = diff(ops, server)
			cut := server.backlog != nil && len(ops)-start > t.objectsPerSync
			if cut {
				ops = ops[:start+t.objectsPerSync]
			}
			spans = append(spans, span{len(ops), cut})
		}
		if len(ops) > 0 {
			errs := t.apply(ops)
			start := 0
			for i, s := range spans {
				t.record(r, servers[i], ops[start:s.end], errs[start:s.end])
				if s.cut && slices.Contains(errs[start:s.end], nil) { // if every operation has failed, the retries take over
					if ops[start].Verb == ipvs.CreateVirtual {
						servers[i].state.createdInPart()
					}
					t.retry(servers[i], errHeldBack)
					t.enqueue(servers[i])
				}
				start = s.end
			}
		}
		servers = servers[len(spans):]
	}
}

func (t *serverTable) record(r *round, server *virtualServer, ops []ipvs.Op, errs []error) {
	if len(ops) == 0 {
		return
	}
	server.record(ops, errs, r.Now)
	for i, err := range errs {
		r.Writes[metrics.IPVS]++
		if err != nil {
			t.fail(r, server, err)
		}
		if errors.Is(err, ipvs.ErrNoScheduler) {
			probe := t.probes.want()
			probe.RefusedSchedulers = probe.RefusedSchedulers.With(ops[i].Settings.Scheduler)
		}
	}
}
