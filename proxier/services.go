package proxier

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// service is a Service and its current plan.
type service struct {
	// object and slices are the inputs of plan. For a Service that exceeds a size limit (plan.TooLarge), they are its last good version.
	object  *cluster.Service
	slices  []*cluster.Slice
	plan    plan.Plan
	backlog *backlog // spreads the writes over several syncs; nil unless this plan or a recent one is large
	// announced is set once the Service's health-check port has reported at least one local endpoint.
	announced bool
	// lost holds the virtual servers that this Service wants but another Service has won, and for which an Event has been raised.
	lost sets.Set[ipvs.Key]

	// failedWrite is for the dump. It is replaced, never modified.
	failedWrite *FailedWrite
}

// serviceTable holds each Service's plan, and the plan.Node from which all plans are made.
type serviceTable struct {
	config *config.Config
	store  *cluster.Store
	report reporter

	servers      *serverTable
	shared       *sharedObjects
	healthChecks *healthCheckPorts
	ports        *sharedPorts

	byName map[cluster.Name]*service
	node   *plan.Node
	probes *probes
	// probeAtOnce is the prober until the loop starts, and nil afterwards. Until then it is called directly, since nothing else could run.
	probeAtOnce *prober.Prober
	// noLocal4 and noLocal6 are sums over all plans, for the metrics. They are updated with each plan, so that no sync walks all Services.
	noLocal4, noLocal6 plan.NoLocalEndpoints
}

func newServiceTable(options Options, servers *serverTable, shared *sharedObjects, healthChecks *healthCheckPorts, report reporter) *serviceTable {
	return &serviceTable{
		config: options.Config, store: options.Store, probes: servers.probes, probeAtOnce: options.Prober,
		report: report, ports: newSharedPorts(options),
		servers: servers, shared: shared, healthChecks: healthChecks, byName: map[cluster.Name]*service{},
	}
}

// replan makes a new plan for one Service from the store, and puts it in the place of the old plan. A deleted Service gets an empty plan.
//
// It queues every virtual server that either plan claims (wants), and writes nothing. Its cost depends only on that Service's size.
// The shared objects of frontends are not counted here, but when a sync takes each virtual server from the queue.
func (t *serviceTable) replan(r *round, name cluster.Name, change cluster.Change) {
	object, endpointSlices := t.store.Service(name)
	old := cmp.Or(t.byName[name], &service{})
	if t.probeAtOnce == nil && !t.canPlan(object) {
		// The store has a newer version, which needs a kernel module or a port that the prober has not checked yet.
		// Keep the old version for now. The Service's change is still pending, and is planned after that check.
		object = old.object
	}
	if old.object == nil && object == nil {
		return
	}
	observed := t.shared.features.describe(name)
	next := t.planWithFreeMarks(r, old, plan.Input{
		Service: object, Slices: endpointSlices, Others: t.store.Others(object),
		Bound: t.boundAddresses(object), Ejections: observed.Ejections, FormerPools: observed.FormerPools,
	})
	next.announced = old.announced
	next.failedWrite = old.failedWrite
	next.backlog = t.servers.backlogFor(name, old, &next.plan)

	t.moveClaims(r, old, next, change.Terminated)
	t.ports.daemons.set(name, object, next.object)
	t.count(&next.plan, 1)
	t.count(&old.plan, -1)
	t.healthChecks.move(old, next)
	r.Planned = append(r.Planned, feature.PlanChange{Name: name, Service: next.object, Old: &old.plan, New: &next.plan})

	t.reportProblems(object, &old.plan, &next.plan)
	if object == nil {
		delete(t.byName, name)
	} else {
		t.byName[name] = next
	}
}

// moveClaims replaces the claims of a Service's old plan with those of its next plan, and queues the virtual
// servers of both. terminated lists the endpoints that were seen terminating since the old plan.
func (t *serviceTable) moveClaims(r *round, old, next *service, terminated []netip.Addr) {
	for frontend := range old.plan.VirtualServers {
		server := t.servers.byKey[frontend.Key]
		server.claims = slices.DeleteFunc(server.claims, func(c plan.Claim) bool { return c.Frontend == frontend })
		if len(terminated) > 0 {
			t.servers.readBack(server)
		}
		server.markTerminating(terminated)
	}
	// The new frontends are queued before the old ones. A large Service, which takes several syncs, then never unbinds an address that both use.
	for frontend := range next.plan.VirtualServers {
		server := t.servers.ensure(frontend.Key)
		server.claim(plan.Claim{Service: next.object, Frontend: frontend})
		t.assignBacklog(server, next)
		if r.First && server.state.exists() {
			// If this write waited for a later sync, the first sync would remove the address and ipset entries that it found, as unwanted.
			t.servers.enqueueNow(server)
		}
		t.servers.enqueue(server)
		if old.lost.Has(frontend.Key) {
			next.markLost(frontend.Key)
		}
	}
	for frontend := range old.plan.VirtualServers {
		server := t.servers.byKey[frontend.Key]
		t.assignBacklog(server, next)
		t.servers.enqueue(server)
	}
}

// count adds a plan to the users of its ports and health-check ipset entries, and to noLocal4 and noLocal6, if change is 1.
// It removes the plan if change is -1.
func (t *serviceTable) count(of *plan.Plan, change int) {
	t.shared.sets.count(HealthCheckEntries(of), int32(change))
	t.ports.count(of, change)
	t.noLocal4.Internal += change * of.NoLocal4.Internal
	t.noLocal4.External += change * of.NoLocal4.External
	t.noLocal6.Internal += change * of.NoLocal6.Internal
	t.noLocal6.External += change * of.NoLocal6.External
}

// assignBacklog gives a virtual server the backlog of the Service with the best claim on it.
// With no claim left, it gets the backlog of s, the Service that has just given it up.
func (t *serviceTable) assignBacklog(server *virtualServer, s *service) {
	if len(server.claims) > 0 && server.claims[0].Service != s.object {
		s = t.byName[server.claims[0].Service.Name]
	}
	server.backlog = s.backlog
}

// planWithModules returns a Service with its next plan, and sees to it that the prober checks the modules that the plan needs.
//
// Once the loop runs, takeFacts has nearly always had the modules checked already. If not, the plan assumes that
// the kernel has the modules, and is made again if the prober finds otherwise.
func (t *serviceTable) planWithModules(r *round, old *service, in plan.Input) *service {
	for {
		next := t.planService(r, old, in)
		needed := t.node.ModulesFor(in.Service, &next.plan)
		if t.node.Checked.Contains(needed) {
			return next
		}
		if t.probeAtOnce == nil {
			t.probes.wantModules(needed)
			return next
		}
		t.node = t.node.WithFacts(t.probeAtOnce.Probe(prober.Request{Modules: needed}))
	}
}

// planService returns a Service with its next plan. A Service that has grown too large is planned
// from its last good version, if it has had one. In the first sync, that version is rebuilt from the kernel.
func (t *serviceTable) planService(r *round, old *service, now plan.Input) *service {
	next := &service{object: now.Service, slices: now.Slices, plan: plan.For(now, t.node)}
	excess := next.plan.TooLarge
	if excess == "" {
		return next
	}
	var last plan.Input
	switch {
	case r.First:
		last = plan.FromKernel(now, r.adopted(), t.node)
	case old.object != nil && old.object.UID == now.Service.UID && len(old.plan.Frontends) > 0:
		last = plan.Input{Service: old.object, Slices: old.slices}
	default:
		return next
	}
	last.Others = t.store.Others(last.Service)
	last, next.plan = plan.LastGood(last, now, t.node)
	next.object = last.Service
	next.slices = last.Slices
	next.plan.TooLarge = excess
	return next
}

// boundAddresses says which of a Service's external addresses are on kube-ipvs0. A plan needs that only until the Nodes have been listed.
func (t *serviceTable) boundAddresses(object *cluster.Service) map[netip.Addr]bool {
	if object == nil || t.node.Peers.Known || len(object.ExternalIPs)+len(object.Ingress) == 0 {
		return nil
	}
	bound := map[netip.Addr]bool{}
	for _, addr := range object.ExternalIPs {
		bound[addr] = t.shared.addresses.state(addr) == present
	}
	for _, ingress := range object.Ingress {
		bound[ingress.Addr] = t.shared.addresses.state(ingress.Addr) == present
	}
	return bound
}
