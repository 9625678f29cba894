package proxier

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// virtualServer holds both sides of the diff for one IPVS virtual server: what a Service wants, and what the kernel has.
//
// state, settings and reals change only when the kernel has been read, or has acknowledged a write. After a failed write
// the state is untrusted, and the kernel is read before the next diff.
type virtualServer struct {
	key    ipvs.Key
	claims []plan.Claim // one claim from each Service that wants this key, the winner first

	// want and owner come from the claim that won when a sync last took the virtual server. The shared objects are counted for that frontend.
	// Both are nil for an orphan, which no Service claims.
	want  *plan.Frontend
	owner *cluster.Service

	state    serverState
	settings ipvs.Settings
	reals    []realServer // sorted by address

	places  queuePlaces
	backoff *backoff // nil unless the virtual server waits for a retry, or is being retried
	backlog *backlog // spreads a large Service's writes over several syncs; otherwise nil
	// countedIn is the backlog that counts this virtual server's entry in the queue's class toWriteInTurn. It is nil without such an entry.
	countedIn *backlog
	// drainingReals is how many of its real servers were draining after its last sync.
	drainingReals int32

	flows  dueSweep
	pollAt time.Time // when to count the connections of its draining real servers next
	// reordered is set if the audit has found its real servers out of order, although we had sorted them.
	reordered bool
}

func keyOf(addr netip.Addr, port uint16, protocol ipvs.Protocol) ipvs.Key {
	return ipvs.Key{Addr: netip.AddrPortFrom(addr, port), Protocol: protocol}
}

func (s *virtualServer) claim(claim plan.Claim) {
	at := slices.IndexFunc(s.claims, claim.Beats)
	if at < 0 {
		at = len(s.claims)
	}
	s.claims = slices.Insert(s.claims, at, claim)
}

// assign makes next the wanted claim. The zero claim makes the virtual server an orphan. assign reports whether
// the former owner has lost the virtual server. That Service's real servers are then deleted at once, without a drain.
func (s *virtualServer) assign(next plan.Claim) (changedOwner bool) {
	changedOwner = s.want != nil && (next.Frontend == nil || s.owner.Name != next.Service.Name || s.owner.UID != next.Service.UID)
	if changedOwner {
		for i := range s.reals {
			s.reals[i].origin = formerOwner
		}
	}
	s.want = next.Frontend
	s.owner = next.Service
	return changedOwner
}

func (s *virtualServer) real(addr netip.AddrPort) *realServer {
	i, found := slices.BinarySearchFunc(s.reals, addr, func(r realServer, addr netip.AddrPort) int { return r.addr.Compare(addr) })
	if !found {
		return nil
	}
	return &s.reals[i]
}

func sortReals(reals []realServer) {
	slices.SortFunc(reals, func(a, b realServer) int { return a.addr.Compare(b.addr) })
}

// markTerminating records that the endpoints at these addresses were terminating. addrs must be sorted.
func (s *virtualServer) markTerminating(addrs []netip.Addr) {
	if len(addrs) == 0 {
		return
	}
	for i := range s.reals {
		if _, found := slices.BinarySearchFunc(addrs, s.reals[i].addr.Addr(), netip.Addr.Compare); found {
			s.reals[i].origin = max(s.reals[i].origin, terminatingEndpoint)
		}
	}
}

// mayUseUnchosen reports whether a real server that the plan lacks, or gives weight 0, may still get new connections.
// Any such real server counts, because after a restart nothing tells which Service it belonged to.
// It also reports true while the kernel's state is unknown.
func (s *virtualServer) mayUseUnchosen() bool {
	return s.state.unknown() || slices.ContainsFunc(s.reals, func(r realServer) bool { return r.origin == formerOwner || r.phase == draining && r.weight > 0 })
}

// remembers reports whether the kernel's real servers are as remembered.
func (s *virtualServer) remembers(found []ipvs.RealServer) bool {
	return len(found) == len(s.reals) && !slices.ContainsFunc(found, func(f ipvs.RealServer) bool {
		have := s.real(f.Addr)
		return have == nil || !have.sameAs(observed(f))
	})
}

// learn replaces what is remembered with what the kernel was found to hold.
func (s *virtualServer) learn(exists bool, settings ipvs.Settings, reals []ipvs.RealServer) {
	s.state.read(exists)
	s.settings = settings
	s.learnReals(reals)
}

// learnReals replaces the remembered real servers with the kernel's, keeping what is known of their past.
func (s *virtualServer) learnReals(found []ipvs.RealServer) {
	reals := make([]realServer, len(found))
	for i, f := range found {
		if have := s.real(f.Addr); have != nil {
			reals[i] = *have
		}
		reals[i].setReading(observed(f))
	}
	sortReals(reals)
	s.reals = reals
}

// record updates the memory with the operations that the kernel has accepted, and notes the flows that they make stale.
func (s *virtualServer) record(ops []ipvs.Op, errs []error, now time.Time) {
	var created []realServer
	deleted := map[netip.AddrPort]bool{}
	for i, op := range ops {
		// The flows are marked for deletion from conntrack even if deleting the real server has failed.
		// The real server may be gone all the same, and the drain is over anyway.
		if op.Verb == ipvs.DeleteReal && s.real(op.Real).drain.cutsFlows() {
			s.flows.cut = append(s.flows.cut, cut{endpoint: op.Real})
		}
		if op.Verb == ipvs.DeleteReal || op.Verb == ipvs.UpdateReal && op.Weight == 0 {
			s.flows.drainBegan = s.flows.drainBegan || s.real(op.Real).weight > 0
		}
		if errs[i] != nil {
			s.state.distrust()
			continue
		}
		switch op.Verb {
		case ipvs.CreateVirtual, ipvs.UpdateVirtual:
			s.state.setExists(true)
			s.settings = op.Settings
		case ipvs.DeleteVirtual:
			s.state.setExists(false)
			s.reals = nil
		case ipvs.CreateReal:
			if created == nil {
				created = make([]realServer, 0, len(ops)-i) // creations come last
			}
			created = append(created, createdReal(s.want.Endpoints.Find(op.Real), op, now))
		case ipvs.UpdateReal:
			s.real(op.Real).setReading(written(op))
		case ipvs.DeleteReal:
			deleted[op.Real] = true
		}
		s.flows.stale = s.flows.stale || op.Verb == ipvs.CreateVirtual ||
			(s.key.Protocol == ipvs.UDP || s.key.Fwmark != 0) && (op.Verb == ipvs.DeleteVirtual || op.Verb == ipvs.DeleteReal)
	}
	if len(deleted) > 0 {
		s.reals = slices.DeleteFunc(s.reals, func(r realServer) bool { return deleted[r.addr] })
	}
	if len(created) == 0 {
		return
	}
	if len(s.reals) > 0 {
		created = append(s.reals, created...)
	}
	s.reals = created
	sortReals(s.reals)
}
