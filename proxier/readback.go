package proxier

import (
	"context"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file has the read-back: at start, each virtual server's real servers take a request of their own to read.
//
// No change waits for all those requests. They are made while the cluster is being listed. Of the virtual servers that are
// still unread then, the first sync reads those that it knows to differ from their plans. Later syncs read the others, a few
// at a time. A virtual server is always read before it is diffed, and the proxy is not ready until all are read.

// readBackUntil reads the real servers of the unread virtual servers, until stop is closed or ctx ends. stop may be nil.
func (t *serverTable) readBackUntil(ctx context.Context, stop <-chan struct{}) {
	for _, server := range t.byKey {
		select {
		case <-ctx.Done():
			return
		case <-stop:
			return
		default:
			t.readBack(server)
		}
	}
}

// readBack reads a virtual server's real servers, if they are unread. After an error, the sync that takes the virtual server reads it again.
func (t *serverTable) readBack(server *virtualServer) {
	if !server.state.unread() {
		return
	}
	reals, err := t.kernel.IPVS.RealServers(server.key)
	if err != nil {
		server.state.distrust()
		return
	}
	server.learn(true, server.settings, reals)
}

// postponeReads is for the first sync, once all Services are planned. It puts the unread virtual servers that
// seem to be in step into the class toRead. Those whose endpoints have changed last come first, as they are the likeliest to differ.
func (t *serverTable) postponeReads(services *serviceTable) {
	counts := sync.OnceValue(t.countRealServers)
	for _, s := range services.byName {
		due := -dueTime(s.lastTriggered().Unix())
		for frontend := range s.plan.VirtualServers {
			server := t.byKey[frontend.Key]
			if server.state.unread() && server.claims[0].Frontend == frontend && server.readCanWait(counts()) {
				t.queue.put(server, toRead, due)
			}
		}
	}
}

// countRealServers returns how many real servers each virtual server has. It lacks the IPv6
// virtual servers, for which the kernel has no such count. It is empty if the kernel does not answer.
func (t *serverTable) countRealServers() map[ipvs.Key]int {
	summaries, _ := t.kernel.IPVS.Summaries() // the counts only decide what is read first
	counts := make(map[ipvs.Key]int, len(summaries))
	for _, summary := range summaries {
		counts[summary.Key] = summary.RealServers
	}
	return counts
}

// readCanWait reports whether an unread virtual server shows no difference from its
// winning claim, and nothing else that the first sync writes or reports depends on its real servers.
func (s *virtualServer) readCanWait(counts map[ipvs.Key]int) bool {
	winner := s.claims[0]
	want := winner.Frontend
	// The end of masquerading, a choice of pools and the answer of a health check all depend on real servers.
	if want.KeepsSource() || want.Pool != nil || want.Choice != nil || winner.Service.HealthCheckPort != 0 {
		return false
	}
	chosen := 0
	for _, endpoint := range want.RealServers() {
		if endpoint.Weight > 0 {
			chosen++
		}
	}
	count, counted := counts[s.key]
	return s.settings == want.Settings && chosen > 0 && (!counted || count == chosen)
}

// lastTriggered returns when the Service's endpoints last changed, or the zero time if no slice tells.
func (s *service) lastTriggered() (last time.Time) {
	for _, slice := range s.slices {
		if slice.Triggered.After(last) {
			last = slice.Triggered
		}
	}
	return last
}

// takeReads moves virtual servers from the class toRead to toWrite: at least one, and more until the sync's budget is spent.
func (t *serverTable) takeReads(r *round) {
	for server := t.queue.take(toRead, dueNever); server != nil; server = t.queue.take(toRead, dueNever) {
		t.enqueueNow(server)
		r.budget.spend(server.size(), t.objectsPerSync)
		if r.budget >= 1 {
			return
		}
	}
}
