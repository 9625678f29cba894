package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// Any node must take a direct connection's packet to the same endpoint, so all need the same
// hash table. The kernel builds that from the real servers in the order of their creation,
// and from the last weight above 0 of each. So real servers are created anew until they stand
// in the order of their addresses, and one that drains is created anew at weight 0.

// recreationsPerSync bounds how long other changes wait. Each has the kernel build the table twice.
const recreationsPerSync = 32

func (s *virtualServer) needsOrder() bool {
	return s.want != nil && s.want.Direct && ipvs.SchedulerHashes(s.want.Settings.Scheduler)
}

// noteOrdered comes before each write of these virtual servers.
func (t *serverTable) noteOrdered(servers []*virtualServer) {
	for _, server := range servers {
		if server.needsOrder() {
			t.ordered[server] = true
		} else {
			delete(t.ordered, server)
		}
	}
}

// apply writes to IPVS. An ordinary deletion, in any Service, starts a walk of the connection table
// that would also end the connections of a real server that is being created anew.
func (t *serverTable) apply(ops []ipvs.Op) []error {
	if len(t.ordered) > 0 && slices.ContainsFunc(ops, ipvs.Op.Deletes) {
		return t.kernel.Tunnels.ApplyWithoutWalk(ops)
	}
	return t.kernel.IPVS.Apply(ops)
}

// orderReals puts some real servers in order, and leaves the rest to the next sync.
func (t *serverTable) orderReals(r *round) {
	for _, server := range r.wanted {
		if server.needsOrder() {
			t.unordered[server] = true
		}
	}
	budget := recreationsPerSync
	for server := range t.unordered {
		if budget <= 0 {
			break
		}
		delete(t.unordered, server)
		if !server.needsOrder() || server.state.unknown() { // its retry brings it back
			continue
		}
		found, err := t.kernel.IPVS.RealServers(server.key)
		ops := server.orderOps(found)
		if server.reordered && len(ops) > 0 {
			r.drifted = append(r.drifted, server.key)
		}
		server.reordered = false
		if len(ops) > budget {
			ops = ops[:budget]
			t.unordered[server] = true
		}
		budget -= max(len(ops), 1)
		if len(ops) > 0 {
			err = t.kernel.Tunnels.Recreate(ops)
			r.Writes[metrics.IPVS] += len(ops)
		}
		if err != nil {
			server.state.distrust()
			t.fail(r, server, err)
			continue
		}
		for _, op := range ops {
			server.real(op.Real).slotless = op.Weight == 0
		}
	}
	r.again = r.again || len(t.unordered) > 0
}

// orderOps takes the kernel's list, and returns the creations to repeat.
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
		case have == nil: // the audit removes it
		case f.Weight > 0:
			chosen = append(chosen, f)
		case !have.slotless && !ejected(s.want, f.Addr, false): // other nodes may not have ejected it
			again(f)
		}
	}
	sorted := slices.SortedFunc(slices.Values(chosen), func(a, b ipvs.RealServer) int { return a.Addr.Compare(b.Addr) })
	for _, f := range chosen {
		if len(sorted) > 0 && f.Addr == sorted[0].Addr {
			sorted = sorted[1:] // it can stay where it is
		}
	}
	for _, f := range sorted {
		again(f)
	}
	return ops
}
