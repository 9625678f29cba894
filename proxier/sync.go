package proxier

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// round is one sync.
type round struct {
	metrics.Sync
	now time.Time
	// adopted returns what the kernel held at start. Only the first round has it.
	adopted func() map[ipvs.Key]plan.Programmed

	wanted, orphans []*virtualServer
	// batch holds the wanted virtual servers that the write stages work on. The first sync has two batches.
	batch []*virtualServer
	// heldExemptions is set if a stage has held back an entry that would turn masquerading off.
	heldExemptions bool
	// caughtUp names the large Services whose backlog has ended.
	caughtUp []cluster.Name
	// again asks for another sync.
	again  bool
	budget budget

	planned  int
	drifted  []ipvs.Key
	failures []failure
}

// servers yields the virtual servers that the sync has looked at.
func (r *round) servers(yield func(*virtualServer) bool) {
	for _, servers := range [...][]*virtualServer{r.wanted, r.orphans} {
		for _, server := range servers {
			if !yield(server) {
				return
			}
		}
	}
}

// sync lets take plan and queue work, and then writes all that is queued.
func (p *Proxier) sync(take func(*round)) *round {
	r := p.begin()
	take(r)
	p.complete(r)
	return r
}

// complete goes in an order that shows no packet half a Service.
func (p *Proxier) complete(r *round) {
	p.shared.keepTunnels(r, p.services.node)
	p.shared.keepPrerequisites(r, p.rulesConfig())
	p.servers.takeTurn(r)
	r.batch = p.takeQueue(r)
	for _, stage := range p.stages {
		stage.write(r)
	}
	p.servers.changeSchedulers(r)
	p.servers.sortRealServers(r)
	p.shared.endTunnels(r)
	p.flows.requestSweeps(r)
	p.servers.queueFollowUps(r)
	p.healthChecks.publish(r, p.services.byName)
	p.takeover.advance(r, &p.progress, len(p.services.byName))
	p.end(r)
}

func (p *Proxier) begin() *round {
	r := &round{now: time.Now()}
	p.progress.waitingSince(r.now)
	p.status.publish(p.progress)
	return r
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

// takeRetries queues again the writes that are due.
func (p *Proxier) takeRetries(r *round) {
	p.retryTimer = retryTimer{}
	for _, server := range p.servers.dueRetries(r.now) {
		p.servers.enqueue(server)
	}
	p.shared.failed.due(r.now) // every sync tries the prerequisites
	p.shared.failedTunnels.due(r.now)
	p.shared.requeue(r.now)
}

// takeQueue readies the queued virtual servers for their diffs, and returns the wanted ones.
func (p *Proxier) takeQueue(r *round) []*virtualServer {
	first := len(r.wanted)
	for _, server := range p.servers.queue.takeAll(toWrite, dueNever) {
		server.state.taken()
		readable := !server.state.needsRead() || p.servers.reread(r, server)
		old := server.want
		p.followWinner(server)
		switch {
		case server.want == nil:
			r.orphans = append(r.orphans, server)
		case readable:
			server.advanceReals(old, r.now, p.config.DrainTimeout)
			r.wanted = append(r.wanted, server)
		}
	}
	return r.wanted[first:]
}

// followWinner makes the best claim on a virtual server the wanted one.
func (p *Proxier) followWinner(server *virtualServer) {
	p.services.reportConflicts(server)
	old := plan.Claim{Service: server.owner, Frontend: server.want}
	next := plan.Claim{}
	if len(server.claims) > 0 {
		next = server.claims[0]
	}
	if old.Frontend == next.Frontend {
		return
	}
	p.shared.count(next.Frontend, 1)
	p.shared.count(old.Frontend, -1)
	p.report.assigned(server.key, old, next)
	p.flows.follow(server, old.Frontend, server.assign(next))
}

// end tells what the sync has reached, and arranges the next.
func (p *Proxier) end(r *round) {
	if len(r.drifted) > 0 {
		p.repaired(metrics.IPVS, len(r.drifted), r.drifted[0].String())
	}
	p.report.failures(r, p.shared.lacking)
	p.services.noteFailures(r)
	p.retryTimer.set(earlier(p.servers.nextRetry(), p.shared.nextRetry()))
	p.outliers.follow(p.shared.rules)
	if r.again || p.servers.hasBacklog() {
		p.wake.Raise()
	}
	// Without the prerequisites no Service works, so the work stays in hand.
	if p.shared.ready() {
		p.progress.synced(time.Now())
	}
	if held := p.probes.heldChanges(); held != nil {
		p.progress.waitingSince(held.Since)
	}
	p.status.publish(p.progress)

	r.Took = time.Since(r.now)
	r.VirtualServers = len(p.servers.byKey)
	r.DrainingRealServers = p.servers.drainingReals
	r.IPv4 = p.services.noLocal4
	r.IPv6 = p.services.noLocal6
	r.EjectedEndpoints = p.services.ejected
	p.report.synced(r)
}

// repaired reports objects that someone else changed, and notes the time for the watchdog.
func (p *Proxier) repaired(part metrics.Part, count int, example string) {
	p.report.repaired(part, count, example)
	p.repairedAt[part] = time.Now()
}

func (p *Proxier) rulesConfig() netfilter.Config {
	node := p.services.node
	return netfilter.Config{
		IPv6:          p.shared.ipv6,
		MasqueradeBit: p.config.MasqueradeBit,
		MasqueradeAll: p.config.MasqueradeAll,
		Pods:          netfilter.Pods(node.Pods()),
		Yield:         p.takeover.state.yield(),
		AcceptOutside: p.config.InputAcceptOutside,
		Addrs:         node.Local,
		NodePortAddrs: node.NodePortAddrs,
		HealthzPort:   p.config.HealthzAddress.Port(),

		LocalhostNodePorts: p.config.LocalhostNodePorts,

		NoteUnanswered: p.detectsOutliers(),
		Tunnel4:        p.shared.tunnels.IPv4.rules(p.config, node),
		Tunnel6:        p.shared.tunnels.IPv6.rules(p.config, node),
	}
}
