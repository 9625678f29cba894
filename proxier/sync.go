package proxier

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/kubeset"
	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/internal/rules"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// round is one sync.
type round struct {
	observe.Sync
	now   time.Time
	retry bool // it repeats failed writes

	wanted, orphans []*virtualServer
	checkPorts      []uint16

	planned  int
	drifted  []ipvs.Key
	failures []failure
}

// sync lets take queue work, and then writes all that is queued.
func (p *Proxier) sync(take func(*round)) *round {
	r := p.begin()
	defer p.mu.Unlock()
	take(r)
	if err := p.layGround(); err != nil {
		r.fail(observe.Rules, nil, err)
	}
	p.complete(r)
	return r
}

// begin starts a round, and takes the lock.
func (p *Proxier) begin() *round {
	r := &round{now: time.Now()}
	p.progress.begin(r.now)
	p.mu.Lock()
	return r
}

// complete writes all that is queued.
func (p *Proxier) complete(r *round) {
	p.build(r, kubeset.Kind.KeepsSource)
	p.tearDown(r)
	p.changeSchedulers(r)
	p.finish(r)
}

// build makes what is wanted, in an order that shows no packet half a Service.
// Unwanted entries of the kinds that early names are removed before real servers change.
func (p *Proxier) build(r *round, early func(kubeset.Kind) bool) {
	servers := p.takeQueue(r)

	heldBack := p.addMembers(r, servers)
	// An endpoint on another node cannot answer unless the client is masqueraded.
	// So that starts before such endpoints come, and stops after they have gone.
	p.removeMembers(r, early)
	p.writeServers(r, servers, func(ops []ipvs.Op, s *virtualServer) []ipvs.Op {
		if p.unguarded(s) {
			p.retry.add(s)
			return ops
		}
		return s.growth(ops, p.config.NodeName, r.now)
	})
	write(r, p.elements, p.elements.additions(p.steersPastGuard), present, p.kernel.Rules.Add)
	p.bind(r)
	p.writeServers(r, servers, func(ops []ipvs.Op, s *virtualServer) []ipvs.Op {
		if s.stranded() {
			return ops
		}
		return s.retirement(ops, r.now)
	})
	if heldBack {
		p.sets.requeue()
		p.addMembers(r, servers)
	}
}

// tearDown removes what is no longer wanted, in the reverse order.
func (p *Proxier) tearDown(r *round) {
	write(r, p.elements, p.elements.removals(nil), absent, p.kernel.Rules.Remove)
	write(r, p.addresses, p.addresses.removals(nil), absent, p.kernel.Device.Unbind)
	p.writeServers(r, r.orphans, func(ops []ipvs.Op, s *virtualServer) []ipvs.Op {
		if !s.exists && !s.unsure {
			return ops
		}
		s.stale, s.unsure = false, false // deleting settles any doubt
		return append(ops, ipvs.Op{Verb: ipvs.DeleteVirtual, Key: s.key})
	})
	for _, server := range r.orphans {
		if !server.exists && !server.unsure {
			delete(p.servers, server.key)
		}
	}
	p.removeMembers(r, func(kubeset.Kind) bool { return true })
}

// finish tells those who wait for the kernel.
func (p *Proxier) finish(r *round) {
	for _, servers := range [][]*virtualServer{r.wanted, r.orphans} {
		for _, server := range servers {
			p.trackDrains(server)
			p.trackWarmUps(server)
			p.sweepFlows(server)
		}
	}
	p.publishHealthChecks(r)
	p.repaired(observe.IPVS, len(r.drifted), func() string { return r.drifted[0].String() })
	p.scheduleRetry(r)
	p.progress.end(p.ground.laid())
	p.reportSync(r)
}

// takeQueue readies the queued virtual servers for their diffs, and returns the wanted ones.
func (p *Proxier) takeQueue(r *round) []*virtualServer {
	first := len(r.wanted)
	for _, server := range p.queue {
		server.queued = false
		readable := !server.stale || p.reread(r, server)
		p.followWinner(server)
		switch {
		case server.want == nil:
			r.orphans = append(r.orphans, server)
		case readable:
			server.updateWarmUps(r.now)
			server.updateDrains(r.now, p.config.DrainTimeout)
			r.wanted = append(r.wanted, server)
		}
	}
	p.queue = nil
	return r.wanted[first:]
}

// reread replaces what is remembered of a virtual server with what the kernel holds.
func (p *Proxier) reread(r *round, server *virtualServer) bool {
	found, exists, err := p.kernel.IPVS.VirtualServer(server.key)
	var reals []ipvs.RealServer
	if exists {
		reals, err = p.kernel.IPVS.RealServers(server.key)
	}
	if err != nil {
		server.unsure = true
		r.fail(observe.IPVS, server.owner, err)
		p.retry.add(server)
		return false
	}
	if exists != server.exists || exists && found.Settings != server.settings || !server.remembers(reals) {
		server.flowsStale = true
		if !server.unsure {
			r.drifted = append(r.drifted, server.key)
		}
	}
	server.exists, server.settings, server.stale, server.unsure = exists, found.Settings, false, false
	server.learnReals(reals)
	return true
}

// unguarded reports whether a virtual server would admit clients that its source ranges do not.
func (p *Proxier) unguarded(server *virtualServer) bool {
	guard, guarded := server.want.Guard()
	return guarded && (!p.sets.has(guard) || p.ground.rules == nil)
}

// steersPastGuard reports whether an element would lead around a guard that is not in place.
func (p *Proxier) steersPastGuard(element rules.Element) bool {
	return element.Set == rules.SteerTo && p.unguarded(p.servers[element.Key])
}

// bind binds the wanted addresses, except where that would show the node's own
// ports, open a virtual server whose guard is missing, or offer nothing at all.
func (p *Proxier) bind(r *round) {
	if len(p.addresses.toAdd) == 0 {
		return
	}
	// Every virtual server that is missing or unguarded by now waits for a retry.
	missing, exposed := map[netip.Addr]int32{}, map[netip.Addr]bool{}
	for server := range p.retry.servers {
		if server.want == nil || server.want.Placement != plan.Bound {
			continue
		}
		addr := server.key.Addr.Addr()
		if !server.exists {
			missing[addr]++
		}
		if (server.exists || server.unsure) && p.unguarded(server) {
			exposed[addr] = true
		}
	}
	addrs := p.addresses.additions(func(addr netip.Addr) bool {
		return p.ground.rules == nil || !p.sets.has(kubeset.BoundMember(addr)) || exposed[addr] || missing[addr] == p.addresses.users(addr)
	})
	if !write(r, p.addresses, addrs, present, p.kernel.Device.Bind) {
		p.ground.device = false // it may be gone
	}
}

// opsPerBatch bounds the memory that a large sync takes.
const opsPerBatch = 1024

// write brings a ledger's keys to a state, and reports whether all got there.
func write[K comparable](r *round, l *ledger[K], keys []K, to presence, apply func([]K) []error) bool {
	failures := len(r.failures)
	for some := range slices.Chunk(keys, opsPerBatch) {
		for i, err := range apply(some) {
			l.settle(some[i], to, err)
			r.wrote(l.part, nil, err)
		}
	}
	return len(r.failures) == failures
}

// writeServers applies the operations that diff appends for each virtual server, many at a time.
func (p *Proxier) writeServers(r *round, servers []*virtualServer, diff func([]ipvs.Op, *virtualServer) []ipvs.Op) {
	var ops []ipvs.Op
	var ends []int // of each server's operations
	for len(servers) > 0 {
		ops, ends = ops[:0], ends[:0]
		for len(ends) < len(servers) && len(ops) < opsPerBatch {
			ops = diff(ops, servers[len(ends)])
			ends = append(ends, len(ops))
		}
		if len(ops) > 0 {
			errs, start := p.kernel.IPVS.Apply(ops), 0
			for i, end := range ends {
				p.recordServer(r, servers[i], ops[start:end], errs[start:end])
				start = end
			}
		}
		servers = servers[len(ends):]
	}
}

func (p *Proxier) recordServer(r *round, server *virtualServer, ops []ipvs.Op, errs []error) {
	if len(ops) == 0 {
		return
	}
	server.record(ops, errs, r.now)
	for i, err := range errs {
		r.wrote(observe.IPVS, server.owner, err)
		if errors.Is(err, ipvs.ErrNoScheduler) {
			p.schedulers[ops[i].Settings.Scheduler] = false
		}
	}
	if server.unsure {
		p.retry.add(server)
	}
}
