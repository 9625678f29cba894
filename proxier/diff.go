package proxier

import (
	"cmp"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// The diff of a virtual server has two halves, chosenOps and drainOps. Separate stages write them, so that new real servers
// are in the kernel before old ones stop taking connections. Both functions only return operations, and change no memory.

// chosenOps appends the operations that create or update the virtual server and the real servers of its chosen endpoints.
// An endpoint is chosen if the plan gives it a weight above 0. If the scheduler differs, all settings are left to changeScheduler.
func (s *virtualServer) chosenOps(ops []ipvs.Op, cfg *config.Config) []ipvs.Op {
	switch {
	case s.want.Retired(): // its settings no longer matter, and a missing one has nothing to drain
	case !s.state.exists():
		ops = append(ops, ipvs.Op{Verb: ipvs.CreateVirtual, Key: s.key, Settings: s.want.Settings})
	case s.settings != s.want.Settings && s.settings.Scheduler == s.want.Settings.Scheduler: // changeScheduler writes a new scheduler
		ops = append(ops, ipvs.Op{Verb: ipvs.UpdateVirtual, Key: s.key, Settings: s.want.Settings})
	}

	type addition struct {
		rank     uint64
		endpoint *plan.Endpoint
	}
	write := func(verb ipvs.Verb, endpoint *plan.Endpoint, have *realServer) ipvs.Op {
		op := ipvs.Op{Verb: verb, Key: s.key, Real: endpoint.Addr, Weight: s.weightOf(endpoint, have)}
		if endpoint.Tunnelled {
			op.Forwarding = ipvs.Tunnel
			if cfg.DirectForwarding == config.DirectGUE {
				op.Encapsulation = ipvs.GUE
			}
		} else if have != nil {
			op.Encapsulation = have.encapsulation // kept, because connections that began by tunnel still use it
		}
		return op
	}
	additions := make([]addition, 0, 8)
	endpoints := s.want.RealServers()
	for i := range endpoints {
		endpoint := &endpoints[i]
		if endpoint.Weight == 0 {
			continue
		}
		have := s.real(endpoint.Addr)
		if have == nil {
			additions = append(additions, addition{plan.Rank(cfg.NodeName, s.want.Settings.Scheduler, endpoint.Addr), endpoint})
		} else if op := write(ipvs.UpdateReal, endpoint, have); !have.holds(op) {
			ops = append(ops, op)
		}
	}
	slices.SortFunc(additions, func(a, b addition) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), a.endpoint.Addr.Compare(b.endpoint.Addr))
	})
	for _, a := range additions {
		ops = append(ops, write(ipvs.CreateReal, a.endpoint, nil))
	}
	return ops
}

// drainOps appends the operations for the real servers that are not chosen: weight 0 while they drain, and a deletion once the drain is over.
func (s *virtualServer) drainOps(ops []ipvs.Op, now time.Time) []ipvs.Op {
	for i := range s.reals {
		switch have := &s.reals[i]; {
		case have.phase != draining:
		case have.drain.over(have.idle, now):
			ops = append(ops, ipvs.Op{Verb: ipvs.DeleteReal, Key: s.key, Real: have.addr})
		default:
			op := ipvs.Op{Verb: ipvs.UpdateReal, Key: s.key, Real: have.addr, UpperThreshold: have.drain.threshold(), Encapsulation: have.encapsulation}
			if s.want.Direct && have.forwarding == ipvs.Tunnel {
				op.Forwarding = ipvs.Tunnel
			}
			if !have.holds(op) {
				ops = append(ops, op)
			}
		}
	}
	return ops
}

// needsMasquerade is for a virtual server whose plan has turned masquerading off. It reports
// whether the kernel may still forward a new connection by NAT to an endpoint on another node.
func (s *virtualServer) needsMasquerade() bool {
	return s.mayUseUnchosen() || s.want.Direct && slices.ContainsFunc(s.reals, func(r realServer) bool {
		endpoint := s.want.Endpoints.Find(r.addr)
		return r.weight > 0 && r.forwarding != ipvs.Tunnel && endpoint != nil && endpoint.Tunnelled
	})
}
