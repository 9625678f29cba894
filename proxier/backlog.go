package proxier

import (
	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// backlog paces the writes of one large Service, so that the Service holds up neither small Services nor other large ones.
// A Service is large if its frontends have more than objectsPerSync kernel objects in all.
//
// The Service's virtual servers are queued in the class toWriteInTurn, in groups of about objectsPerSync objects. Each group has
// one due time, which is called a turn. A sync writes virtual servers, earliest turn first, until its budget is spent.
// A Service that is queued later starts one turn after the earliest.
type backlog struct {
	service cluster.Name
	// queued counts the Service's virtual servers in the class toWriteInTurn.
	queued int
	// turn is the turn of the virtual server that was queued last. objects counts the Service's kernel objects in that turn.
	turn    dueTime
	objects int
}

// pending reports whether the Service still has virtual servers that wait for their turn. b may be nil.
func (b *backlog) pending() bool { return b != nil && b.queued > 0 }

// size counts a frontend's kernel objects, roughly.
func size(frontend *plan.Frontend) int {
	return 1 + len(frontend.RealServers()) + len(frontend.SourceRanges)
}

// size counts the kernel objects that a write of the virtual server may touch, roughly.
func (s *virtualServer) size() int {
	if len(s.claims) == 0 {
		return 1 + len(s.reals)
	}
	return max(1+len(s.reals), size(s.claims[0].Frontend))
}

// backlogFor returns the backlog through which a Service goes from its old plan to the next.
// It returns nil if both plans are small and none of the Service's virtual servers still waits for its turn.
func (t *serverTable) backlogFor(name cluster.Name, old *service, next *plan.Plan) *backlog {
	large := func(of *plan.Plan) bool {
		total := 0
		for frontend := range of.VirtualServers {
			total += size(frontend)
		}
		return total > t.objectsPerSync
	}
	switch {
	case !old.backlog.pending() && !large(&old.plan) && !large(next):
		return nil
	case old.backlog == nil:
		return &backlog{service: name}
	default:
		return old.backlog
	}
}

// enqueue has a virtual server diffed and written: by the next sync or, if its Service is large, in its turn.
func (t *serverTable) enqueue(server *virtualServer) {
	b := server.backlog
	if b == nil {
		t.enqueueNow(server)
		return
	}
	if server.awaitsWrite() {
		return
	}
	if !b.pending() || b.objects >= t.objectsPerSync {
		b.turn = t.nextTurn(b)
		b.objects = 0
	}
	b.queued++
	b.objects += server.size()
	server.countedIn = b
	t.queue.put(server, toWriteInTurn, b.turn)
}

// nextTurn returns the turn for more of a backlog's virtual servers.
func (t *serverTable) nextTurn(b *backlog) dueTime {
	if b.pending() {
		return b.turn + 1
	}
	// Joining the turn that is being written would let Services that keep changing hold that turn open for ever.
	first, _ := t.queue.first(toWriteInTurn)
	return first.due + 1
}

// enqueueNow has a virtual server diffed and written by the next sync, even if it was waiting for its turn.
func (t *serverTable) enqueueNow(server *virtualServer) {
	if b := server.countedIn; b != nil {
		t.queue.remove(server, toWriteInTurn)
		server.countedIn = nil
		b.queued--
		if !b.pending() {
			t.caughtUp = append(t.caughtUp, b.service)
		}
	}
	t.queue.put(server, toWrite, dueAtOnce)
}

func (s *virtualServer) awaitsWrite() bool { return s.isQueued(toWrite) || s.isQueued(toWriteInTurn) }

// hasBacklog reports whether some virtual server still waits for its turn, for its first read, or for a change of its scheduler.
func (t *serverTable) hasBacklog() bool {
	return !t.queue.isEmpty(toWriteInTurn) || !t.queue.isEmpty(toRead) || !t.queue.isEmpty(toChangeScheduler)
}

// takeTurn moves virtual servers of large Services to the class toWrite, until the sync's budget for slow work is spent.
// It stops at half of the budget if schedulers wait to be changed, or real servers wait to be read or sorted.
func (t *serverTable) takeTurn(r *round) {
	share := budget(1)
	if !t.queue.isEmpty(toRead) || !t.queue.isEmpty(toChangeScheduler) || !t.queue.isEmpty(toSort) {
		share = 0.5
	}
	for r.budget < share {
		first, ok := t.queue.first(toWriteInTurn)
		if !ok {
			break
		}
		t.enqueueNow(first.server)
		r.budget.spend(first.server.size(), t.objectsPerSync)
	}
	r.caughtUp = t.caughtUp
	t.caughtUp = nil
}
