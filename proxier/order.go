package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// This file keeps the real servers sorted by address, for each virtual server with direct server return and a hashing scheduler.
//
// Under direct server return, every node must send a connection's packets to the same endpoint, so all nodes need
// the same hash table. The kernel builds that table from the real servers in the order of their creation, and from
// the last weight above 0 that each has had (ip_vs_mh_populate, ip_vs_sh_reassign).
//
// Adding an endpoint therefore re-creates every real server with a higher address.
// A real server that drains is re-created at weight 0, which takes it out of the hash table.
// The exception is an endpoint that outlier detection has ejected.

func (s *virtualServer) needsOrder() bool {
	return s.want != nil && s.want.Direct && ipvs.SchedulerHashes(s.want.Settings.Scheduler)
}

// noteSorted updates the set t.sorted. It is called before each write of these virtual servers.
func (t *serverTable) noteSorted(servers []*virtualServer) {
	for _, server := range servers {
		if server.needsOrder() {
			t.sorted.Insert(server)
		} else {
			t.sorted.Delete(server)
		}
	}
}

// apply writes to IPVS. An ordinary deletion, in any Service, has the kernel walk its connection table. That walk would also end
// the connections of a real server that is being re-created. So while any virtual server is kept sorted, deletions start no walk.
func (t *serverTable) apply(ops []ipvs.Op) []error {
	if len(t.sorted) > 0 && slices.ContainsFunc(ops, ipvs.Op.Deletes) {
		return t.kernel.Order.ApplyWithoutWalk(ops)
	}
	return t.kernel.IPVS.Apply(ops)
}

// sortRealServers re-creates as many real servers as the sync's budget for slow work allows, and leaves the rest to the next sync.
func (t *serverTable) sortRealServers(r *round) {
	for _, server := range r.wanted {
		if server.needsOrder() {
			t.queue.put(server, toSort, dueAtOnce)
		}
	}
	for allowed := r.budget.allows(recreationsPerSync); allowed > 0 && !t.queue.isEmpty(toSort); {
		server := t.queue.take(toSort, dueNever)
		if server.needsOrder() && !server.state.unknown() { // after a failure, the retry queues it again
			steps := max(1, t.recreate(r, server, allowed))
			r.budget.spend(steps, recreationsPerSync)
			allowed -= steps
		}
	}
	r.Again = r.Again || !t.queue.isEmpty(toSort)
}

// recreate re-creates up to limit of a virtual server's real servers, and returns how many it has tried.
func (t *serverTable) recreate(r *round, server *virtualServer, limit int) int {
	found, err := t.kernel.IPVS.RealServers(server.key)
	ops := server.orderOps(found)
	if server.reordered && len(ops) > 0 {
		r.drifted = append(r.drifted, server.key)
	}
	server.reordered = false
	if len(ops) > limit {
		ops = ops[:limit]
		t.queue.put(server, toSort, dueAtOnce)
	}
	if len(ops) > 0 {
		err = t.kernel.Order.Recreate(ops)
		r.Writes[metrics.IPVS] += len(ops)
	}
	if err != nil {
		server.state.distrust()
		t.fail(r, server, err)
		return len(ops)
	}
	for _, op := range ops {
		server.real(op.Real).slotless = op.Weight == 0
	}
	return len(ops)
}

// orderOps takes the real servers as the kernel lists them. It returns a creation for each that must be re-created, in the order to do that.
func (s *virtualServer) orderOps(newestFirst []ipvs.RealServer) (ops []ipvs.Op) {
	again := func(f ipvs.RealServer) {
		ops = append(ops, ipvs.Op{
			Verb: ipvs.CreateReal, Key: s.key, Real: f.Addr, Weight: f.Weight,
			UpperThreshold: f.UpperThreshold, Forwarding: f.Forwarding, Encapsulation: f.Encapsulation,
		})
	}
	var chosen []ipvs.RealServer
	for _, f := range slices.Backward(newestFirst) {
		switch have := s.real(f.Addr); {
		case have == nil: // someone else has added it, and the audit will remove it
		case f.Weight > 0:
			chosen = append(chosen, f)
		case !have.slotless && !ejected(s.want, f.Addr, false): // an ejected endpoint stays in the table, since other nodes may still use it
			again(f)
		}
	}
	sorted := slices.SortedFunc(slices.Values(chosen), func(a, b ipvs.RealServer) int { return a.Addr.Compare(b.Addr) })
	for _, f := range chosen {
		if len(sorted) > 0 && f.Addr == sorted[0].Addr {
			sorted = sorted[1:] // this real server is already in order
		}
	}
	for _, f := range sorted {
		again(f)
	}
	return ops
}
