package proxier

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// service is a Service and its current plan.
type service struct {
	// object and slices are what was planned: the last good version of a Service that is too large.
	object  *cluster.Service
	slices  []*cluster.Slice
	plan    plan.Plan
	backlog *backlog // nil unless it is large
	// announced is set once its health check has counted an endpoint.
	announced bool
	// lost holds the virtual servers that it was told belong to another Service.
	lost map[ipvs.Key]struct{}

	// failedWrite is for the dump. It is replaced, never modified.
	failedWrite *FailedWrite
}

// serviceTable holds the plans, and this node as they see it.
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
	// probeAtOnce is the prober, until the loop starts. Before that, nothing else could be done while a probe runs.
	probeAtOnce *prober.Prober
	// These sums are kept up as plans change, since counting afresh would walk all Services.
	noLocal4, noLocal6 plan.NoLocalEndpoints
}

func newServiceTable(options Options, servers *serverTable, shared *sharedObjects, healthChecks *healthCheckPorts, report reporter) *serviceTable {
	return &serviceTable{
		config: options.Config, store: options.Store, probes: servers.probes, probeAtOnce: options.Prober,
		report: report, ports: newSharedPorts(options),
		servers: servers, shared: shared, healthChecks: healthChecks, byName: map[cluster.Name]*service{},
	}
}

// replan plans one Service afresh, and queues the virtual servers that it
// claimed before or claims now. It writes nothing.
func (t *serviceTable) replan(r *round, name cluster.Name, change cluster.Change) {
	object, endpointSlices := t.store.Service(name)
	old := cmp.Or(t.byName[name], &service{})
	if t.probeAtOnce == nil && !t.node.CanPlan(object) {
		object = old.object // the store's version is newer than the last probe, and will come as a change of its own
	}
	if old.object == nil && object == nil {
		return
	}
	in := plan.Input{Service: object, Slices: endpointSlices, Bound: t.boundAddresses(object), Ejections: t.shared.features.describe(name).Ejections}
	next := t.planWithModules(r, old, in)
	next.announced = old.announced
	next.failedWrite = old.failedWrite
	next.backlog = t.servers.backlogFor(name, old, &next.plan)

	for i := range old.plan.Frontends {
		frontend := &old.plan.Frontends[i]
		server := t.servers.byKey[frontend.Key]
		server.claims = slices.DeleteFunc(server.claims, func(c plan.Claim) bool { return c.Frontend == frontend })
		server.markTerminating(change.Terminated)
	}
	// The new frontends go first, so that a backlog does not let go of an address between the two.
	for i := range next.plan.Frontends {
		frontend := &next.plan.Frontends[i]
		server := t.servers.ensure(frontend.Key)
		server.claim(plan.Claim{Service: next.object, Frontend: frontend})
		t.followBacklog(server, next)
		if r.First && server.state.exists() {
			t.servers.enqueueNow(server) // or the first sync would take its address and set entries for nobody's
		}
		t.servers.enqueue(server)
		if _, told := old.lost[frontend.Key]; told {
			next.markLost(frontend.Key)
		}
	}
	for i := range old.plan.Frontends {
		server := t.servers.byKey[old.plan.Frontends[i].Key]
		t.followBacklog(server, next)
		t.servers.enqueue(server)
	}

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

// count notes that a plan has come, with 1, or gone, with -1.
func (t *serviceTable) count(of *plan.Plan, change int) {
	t.shared.sets.count(HealthCheckEntries(of), int32(change))
	t.ports.count(of.SharedPorts, change)
	t.noLocal4.Internal += change * of.NoLocal4.Internal
	t.noLocal4.External += change * of.NoLocal4.External
	t.noLocal6.Internal += change * of.NoLocal6.Internal
	t.noLocal6.External += change * of.NoLocal6.External
}

// followBacklog has a virtual server go at the pace of the Service that wins it, or else of s, which it has just left.
func (t *serviceTable) followBacklog(server *virtualServer, s *service) {
	if len(server.claims) > 0 && server.claims[0].Service != s.object {
		s = t.byName[server.claims[0].Service.Name]
	}
	server.backlog = s.backlog
}

// planWithModules returns a Service with its next plan, and sees to it that the prober checks the modules that the plan needs.
//
// Once the loop runs, takeFacts has nearly always had them checked. If not, the plan assumes that
// the kernel has them, and is made again if the prober finds otherwise.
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

// planService keeps a Service that is too large at its last good version, if it has had one.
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
	last, next.plan = plan.LastGood(last, now, t.node)
	next.object = last.Service
	next.slices = last.Slices
	next.plan.TooLarge = excess
	return next
}

// reportProblems reports those of a Service's problems that are new.
func (t *serviceTable) reportProblems(object *cluster.Service, old, next *plan.Plan) {
	reportNew := func(reason metrics.Reason, old, next []string) {
		if len(next) == 0 {
			return
		}
		known := sets.New(old...)
		for _, problem := range next {
			if !known.Has(problem) {
				t.report.Problem(object, reason, problem)
			}
		}
	}
	reportNew(metrics.InvalidValue, old.Problems, next.Problems)
	reportNew(metrics.FamilyUnguarded, old.Unguarded, next.Unguarded)
	reportNew(metrics.NoDirectForwarding, old.NotDirect, next.NotDirect)
	reportNew(metrics.PortReserved, old.Reserved, next.Reserved)
	if next.TooLarge != "" && next.TooLarge != old.TooLarge {
		t.report.Problem(object, metrics.TooLarge, next.TooLarge)
	}
}

func (s *service) markLost(key ipvs.Key) {
	if s.lost == nil {
		s.lost = map[ipvs.Key]struct{}{}
	}
	s.lost[key] = struct{}{}
}

// reportConflicts tells each Service that does not get a virtual server, once.
func (t *serviceTable) reportConflicts(server *virtualServer) {
	for i, claim := range server.claims {
		claimant := t.byName[claim.Service.Name]
		if i == 0 {
			delete(claimant.lost, server.key)
		} else if _, told := claimant.lost[server.key]; !told {
			claimant.markLost(server.key)
			t.report.Problem(claim.Service, metrics.AddressConflict, fmt.Sprintf("%s is not programmed: Service %s has it", server.key, server.claims[0].Service.Name))
		}
	}
}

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
