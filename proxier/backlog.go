package proxier

import (
	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// backlogPerSync is about how many kernel objects of large Services one sync
// takes on, and so how long another Service's change waits for them.
const backlogPerSync = 1024

// backlog holds the queued virtual servers of one large Service. Each sync
// takes a few, from one such Service after another.
type backlog struct {
	service cluster.Name
	servers []*virtualServer
}

func (b *backlog) pending() bool { return b != nil && len(b.servers) > 0 }

// size counts a frontend's kernel objects, roughly.
func size(frontend *plan.Frontend) int {
	return 1 + len(frontend.Endpoints) + len(frontend.SourceRanges)
}

// backlogFor returns the backlog through which a Service goes from one plan to the next, or nil if both are small.
func (t *serverTable) backlogFor(name cluster.Name, old *service, next *plan.Plan) *backlog {
	large := func(of *plan.Plan) bool {
		total := 0
		for i := range of.Frontends {
			total += size(&of.Frontends[i])
		}
		return total > t.backlogPerSync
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

// enqueue has a virtual server looked at: by the next sync, or in its turn if its Service is large.
func (t *serverTable) enqueue(server *virtualServer) {
	switch b := server.backlog; {
	case b == nil:
		t.enqueueNow(server)
	case server.state.turn == notQueued:
		if !b.pending() {
			t.backlogs = append(t.backlogs, b)
		}
		server.state.enqueue(inBacklog)
		b.servers = append(b.servers, server)
	}
}

func (t *serverTable) enqueueNow(server *virtualServer) {
	if server.state.turn != inQueue {
		server.state.enqueue(inQueue)
		t.queue = append(t.queue, server)
	}
}

// hasBacklog reports whether a sync has left virtual servers for the next.
func (t *serverTable) hasBacklog() bool { return len(t.backlogs)+len(t.rescheduling) > 0 }

// takeBacklog moves some of one large Service's virtual servers to the queue.
func (t *serverTable) takeBacklog(r *round) {
	if len(t.backlogs) == 0 {
		return
	}
	b := t.backlogs[0]
	t.backlogs = t.backlogs[1:]
	for taken := 0; taken < t.backlogPerSync && b.pending(); b.servers = b.servers[1:] {
		server := b.servers[0]
		if server.state.turn != inBacklog {
			continue // a small Service has won it meanwhile
		}
		t.enqueueNow(server)
		cost := 1 + len(server.reals)
		if len(server.claims) > 0 {
			cost = max(cost, size(server.claims[0].Frontend))
		}
		taken += cost
	}
	if b.pending() {
		t.backlogs = append(t.backlogs, b)
	} else {
		b.servers = nil
		r.caughtUp = append(r.caughtUp, b.service)
	}
}
