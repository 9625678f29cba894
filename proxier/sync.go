package proxier

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// round is the state of one sync. It starts empty, and nothing keeps it after the sync.
type round struct {
	feature.Sync
	// adopted returns what the kernel held at start. Only the first sync has it.
	adopted func() map[ipvs.Key]plan.Programmed

	// wanted and orphans hold the virtual servers that the sync has taken from the queue. An orphan is a virtual server that no Service wants.
	wanted, orphans []*virtualServer
	// batch holds the wanted virtual servers that the write stages work on. The first sync has two batches.
	batch []*virtualServer
	// heldExemptions is set if a stage has put off adding an ipset entry that would turn masquerading off.
	heldExemptions bool
	// caughtUp names the large Services, written over several syncs, whose last waiting virtual server this sync has taken.
	caughtUp []cluster.Name
	budget   budget

	// drifted lists the virtual servers that someone else was found to have changed.
	drifted  []ipvs.Key
	failures []failure
}

// servers yields the virtual servers that the sync has taken from the queue.
func (r *round) servers(yield func(*virtualServer) bool) {
	for _, servers := range [...][]*virtualServer{r.wanted, r.orphans} {
		for _, server := range servers {
			if !yield(server) {
				return
			}
		}
	}
}

// sync makes every write for a Service after firstSync. It calls take, which plans
// Services or queues virtual servers. It then writes what is queued, and returns the finished round.
//
// A sync's cost depends on the size of the change: it writes only the queued virtual servers and the queued shared objects.
// It never stops at an error. A failed write is not remembered as done, and is retried with a backoff of its own.
func (p *Proxier) sync(take func(*round)) *round {
	r := p.begin()
	take(r)
	p.complete(r)
	return r
}

func (p *Proxier) begin() *round {
	r := &round{}
	r.Now = time.Now()
	p.progress.waitingSince(r.Now)
	p.status.publish(p.progress)
	return r
}

// complete writes what is queued, except slow work that exceeds the sync's budget. It then tells the
// conntrack sweepers, the health checks and the features what the kernel holds.
func (p *Proxier) complete(r *round) {
	for _, f := range p.features {
		f.BeforeWrites(&r.Sync)
	}
	p.devices.keep(r, p.features)
	p.shared.keepPrerequisites(r, p.rulesConfig())

	p.servers.takeTurn(r)
	if !r.First {
		p.servers.takeReads(r)
	}
	r.batch = p.takeQueue(r)
	for _, stage := range p.stages {
		stage.write(r)
	}
	p.servers.changeSchedulers(r)
	p.servers.sortRealServers(r)

	// All that follows goes by what the writes have reached, never by the plans.
	p.flows.requestSweeps(r)
	p.servers.queueFollowUps(r)
	p.healthChecks.publish(r, p.services.byName)
	r.RulesInstalled = p.shared.rules != nil
	r.HasBacklog = !p.servers.queue.isEmpty(toWriteInTurn) || !p.servers.queue.isEmpty(toRead)
	r.Startup = p.startup.advance(r, &p.progress)
	for _, f := range p.features {
		f.AfterWrites(&r.Sync)
	}
	p.becomeReady(r)
	p.end(r)
}

func takeNothing(*round) {}

// planChanges plans the changed Services, and the Services that a change of the Nodes affects.
func (p *Proxier) planChanges(r *round, changes cluster.Changes) {
	r.Changes = changes
	p.progress.waitingSince(changes.Since)
	p.status.publish(p.progress)
	if changes.Nodes {
		p.services.replaceNode(r, p.services.node.Facts)
	}
	for name, change := range changes.Services {
		p.services.replan(r, name, change)
	}
}

// takeRetries queues the failed writes that are due.
func (p *Proxier) takeRetries(r *round) {
	p.retryTimer = retryTimer{}
	for _, server := range p.servers.dueRetries(r.Now) {
		p.servers.enqueue(server)
	}
	p.shared.requeue(r.Now)
	// Every sync tries the prerequisites and the devices, so these two calls only move their timers on.
	p.shared.failed.due(r.Now)
	p.devices.failed.due(r.Now)
}

// takeQueue empties the class toWrite, and prepares each virtual server for its diff. It returns the wanted ones.
// A virtual server that must be read again, and cannot be, is left to a retry.
func (p *Proxier) takeQueue(r *round) []*virtualServer {
	first := len(r.wanted)
	for _, server := range p.servers.queue.takeAll(toWrite, dueNever) {
		if r.First && server.isQueued(toRead) {
			p.assignWinner(server) // or this sync would remove its address and ipset entries, as unwanted
			continue
		}
		p.servers.queue.remove(server, toRead)
		server.state.taken()
		p.servers.readBack(server)
		readable := !server.state.needsRead() || p.servers.reread(r, server)
		old := server.want
		p.assignWinner(server)
		switch {
		case server.want == nil:
			r.orphans = append(r.orphans, server)
		case readable:
			server.advanceReals(old, r.Now, p.config.DrainTimeout)
			r.wanted = append(r.wanted, server)
		}
	}
	return r.wanted[first:]
}

// assignWinner gives a virtual server to the first of its claims, which is the winner among the Services that want it.
// It moves the counts of the shared objects from the old frontend to the new.
func (p *Proxier) assignWinner(server *virtualServer) {
	p.services.reportConflicts(server)
	old := plan.Claim{Service: server.owner, Frontend: server.want}
	var next plan.Claim
	if len(server.claims) > 0 {
		next = server.claims[0]
	}
	if old.Frontend == next.Frontend {
		return
	}
	p.shared.count(next.Frontend, 1)
	p.shared.count(old.Frontend, -1)
	p.report.assigned(server.key, old, next)
	changedOwner := server.assign(next)
	p.flows.noteChange(server, old.Frontend, changedOwner)
}

// end reports the sync, and arranges the next.
func (p *Proxier) end(r *round) {
	if len(r.drifted) > 0 {
		p.repaired(metrics.IPVS, len(r.drifted), r.drifted[0].String())
	}
	p.report.failures(r, p.shared.lacking)
	p.services.noteFailures(r)
	p.retryTimer.set(earlier(p.servers.nextRetry(), earlier(p.shared.nextRetry(), p.devices.failed.next)))
	if r.Again || p.servers.hasBacklog() {
		p.wake.Raise()
	}
	// Without kube-ipvs0 and the rules no Service works, so the changes count as still waiting.
	if p.shared.ready() {
		p.progress.synced(time.Now())
	}
	if held := p.probes.heldChanges(); held != nil {
		p.progress.waitingSince(held.Since)
	}
	p.status.publish(p.progress)

	r.Took = time.Since(r.Now)
	r.VirtualServers = len(p.servers.byKey)
	r.DrainingRealServers = p.servers.drainingReals
	r.IPv4 = p.services.noLocal4
	r.IPv6 = p.services.noLocal6
	p.report.synced(r)
}
