package proxier

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// daemonTick is how often the listening sockets and the range of source ports are read, while a Service needs that. The kernel
// sends no notification for either. If a program of this node starts to listen on a Service's port, the proxy may notice this much later.
const daemonTick = 5 * time.Second

// probes holds the loop's requests to the prober. The prober runs beside the loop, and reads the node's addresses, ports and modules.
//
// At most one probe runs at a time. What the loop asks for meanwhile is merged into the next probe.
type probes struct {
	requests chan prober.Request
	// next is the probe that waits to be started, and running the probe that the prober works on. Either may be nil.
	next, running *probe
}

// probe is a request to the prober, and the changes that wait for its answer.
type probe struct {
	prober.Request
	// changes has a new or changed Service, which may want a port that a daemon has just taken. It is nil if no changes wait.
	changes *cluster.Changes
}

// want returns the next probe, for the caller to add what it needs. Proxier.startProbe starts that probe.
func (q *probes) want() *probe {
	if q.next == nil {
		q.next = &probe{}
	}
	return q.next
}

// wantModules has the next probe check some modules.
func (q *probes) wantModules(modules plan.Modules) {
	next := q.want()
	next.Modules = next.Modules.Union(modules)
}

// heldChanges returns the changes that wait for a probe, or nil. Until they are planned, the loop takes no later changes.
func (q *probes) heldChanges() *cluster.Changes {
	for _, waiting := range [...]*probe{q.running, q.next} {
		if waiting != nil && waiting.changes != nil {
			return waiting.changes
		}
	}
	return nil
}

// startProbe starts the next probe, if one is wanted and the prober is free.
func (p *Proxier) startProbe() {
	q := p.probes
	if q.next == nil || q.running != nil {
		return
	}
	q.running = q.next
	q.next = nil
	if q.running.Listeners {
		q.running.HealthCheckPorts = sets.KeySet(p.healthChecks.byPort)
		q.running.Ports = new(p.services.ports.daemons.wanted().Union(p.services.daemonPortsOf(q.running.changes)))
	}
	q.requests <- q.running.Request
}

// runProber answers the loop's requests until ctx ends.
func (w worker) runProber(ctx context.Context, node *prober.Prober, requests <-chan prober.Request) {
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-requests:
			facts := node.Probe(request)
			w.post(ctx, func(p *Proxier) { p.takeFacts(facts) })
		}
	}
}

// takeFacts ends the running probe. It plans the changes that have waited for the probe, and the Services that the new facts affect.
// If a changed Service needs a module that nobody has checked, all the changes wait for one more probe, so that they stay in order.
func (p *Proxier) takeFacts(facts plan.Facts) {
	ended := p.probes.running
	changes := ended.changes
	p.probes.running = nil
	if !p.acceptListeners(ended) {
		next := p.probes.want()
		next.Listeners = true
		next.changes = cmp.Or(changes, next.changes)
		return
	}
	node := p.services.node.WithFacts(facts)
	if needed := p.services.modulesFor(changes, node); !facts.Checked.Contains(needed) {
		p.probes.wantModules(needed)
		p.probes.want().changes = changes
		changes = nil
	}
	affectsPlans := p.services.mayAffectPlans(node)
	if !affectsPlans {
		p.services.node = node
	}
	if !affectsPlans && changes == nil {
		return
	}
	p.sync(func(r *round) {
		if changes != nil {
			r.Changes = *changes
		}
		if affectsPlans {
			p.services.replaceNode(r, facts)
		}
		p.planChanges(r, r.Changes)
	})
}

// acceptListeners reports whether the sockets that are known after a probe cover the ports of all planned and changed Services.
// They may not if a Service has changed again while the probe ran. The probe's facts must then be dropped.
func (p *Proxier) acceptListeners(ended *probe) bool {
	daemons := &p.services.ports.daemons
	changed := p.services.daemonPortsOf(ended.changes)
	if !ended.Listeners {
		return daemons.areListed(changed)
	}
	if !ended.Ports.Contains(changed...) || !ended.Ports.Contains(daemons.wanted()...) {
		return false
	}
	daemons.listed = ended.Ports
	return true
}

// modulesFor returns the modules that the changed Services will need on a node. changes may be nil.
func (t *serviceTable) modulesFor(changes *cluster.Changes, node *plan.Node) (needed plan.Modules) {
	if changes == nil {
		return needed
	}
	for name := range changes.Services {
		object, _ := t.store.Service(name)
		if old := t.byName[name]; old == nil || old.object != object {
			withoutEndpoints := plan.For(plan.Input{Service: object}, node)
			needed = needed.Union(node.ModulesFor(object, &withoutEndpoints))
		}
	}
	return needed
}

// pollPorts runs in every daemonTick. It reads nothing while no Service has a NodePort or an external address.
func (p *Proxier) pollPorts() {
	ports := p.services.ports
	if len(ports.users) > 0 || ports.reserveFailed {
		ports.reserve()
	}
	if listed := ports.daemons.listed; listed == nil || len(*listed) > 0 || len(ports.daemons.wanted()) > 0 {
		p.probes.want().Listeners = true
	}
}

// recheckModules runs after each audit. It finds the modules that an operator has installed since they were found missing.
// Asking for a missing module has the kernel run modprobe, so it asks only for those that some Service still needs.
func (p *Proxier) recheckModules() {
	node := p.services.node
	if !node.LacksModules() {
		return
	}
	p.probes.want().ForgetMissing = true
	for _, s := range p.services.byName {
		p.probes.wantModules(node.ModulesFor(s.object, &s.plan))
	}
}
