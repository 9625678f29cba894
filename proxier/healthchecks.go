package proxier

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// healthCheckPorts decides what the Services' health-check ports answer.
type healthCheckPorts struct {
	server  healthChecks
	servers *serverTable
	shared  *sharedObjects

	byPort map[uint16][]*service // the Services that want each port
	// due holds the ports whose answer must be worked out again. A port stays in due while a missing write may lower its count of endpoints.
	due sets.Set[uint16]
}

func newHealthCheckPorts(server healthChecks, servers *serverTable, shared *sharedObjects) *healthCheckPorts {
	return &healthCheckPorts{server: server, servers: servers, shared: shared, byPort: map[uint16][]*service{}, due: sets.New[uint16]()}
}

// move replaces a Service's old plan with its next plan among the users of health-check ports.
func (h *healthCheckPorts) move(old, next *service) {
	if port := old.plan.HealthCheckPort; port != 0 {
		h.byPort[port] = slices.DeleteFunc(h.byPort[port], func(s *service) bool { return s == old })
		h.due.Insert(port)
	}
	if port := next.plan.HealthCheckPort; port != 0 {
		h.byPort[port] = append(h.byPort[port], next)
		h.due.Insert(port)
	}
}

// publish updates the answers of the ports that a sync may have changed. An answer counts the endpoints that
// the kernel forwards to, and not those of the plan. If several Services want one port, the oldest gets it.
func (h *healthCheckPorts) publish(r *round, services map[cluster.Name]*service) {
	recheck := func(name cluster.Name) {
		if s := services[name]; s != nil && s.plan.HealthCheckPort != 0 {
			h.due.Insert(s.plan.HealthCheckPort)
		}
	}
	for _, name := range r.caughtUp {
		recheck(name)
	}
	for _, server := range r.wanted {
		if server.owner.HealthCheckPort != 0 && !server.backlog.pending() { // a large Service is rechecked after its last write
			recheck(server.owner.Name)
		}
	}
	// A failed write of a shared object could concern any Service, so all ports are rechecked.
	if len(r.failures) > 0 {
		for port := range h.byPort {
			h.due.Insert(port)
		}
	}
	due := h.due
	h.due = sets.New[uint16]()
	for port := range due {
		if len(h.byPort[port]) == 0 {
			delete(h.byPort, port)
			h.server.Remove(port)
			continue
		}
		owner := slices.MinFunc(h.byPort[port], func(a, b *service) int { return plan.CompareAge(a.object, b.object) })
		count, complete := h.forwardedLocalEndpoints(owner)
		owner.announced = owner.announced || count > 0
		if !complete && !owner.backlog.pending() {
			h.due.Insert(port)
		}
		h.server.Set(healthcheck.Check{Namespace: owner.object.Name.Namespace, Name: owner.object.Name.Name, Port: port, LocalEndpoints: count})
	}
}

// forwardedLocalEndpoints counts the ready local endpoints that all of a Service's external frontends forward to.
// It ignores a frontend whose virtual server another Service has won. complete is false if a missing write may raise the count.
func (h *healthCheckPorts) forwardedLocalEndpoints(s *service) (count int, complete bool) {
	complete = true
	unreached := sets.New[netip.Addr]()
	for i := range s.plan.Frontends {
		frontend := &s.plan.Frontends[i]
		server := h.servers.byKey[frontend.Key]
		if frontend.Kind == plan.ClusterIP || server.claims[0].Frontend != frontend {
			continue
		}
		if s.announced && server.isQueued(toWriteInTurn) && (server.want == nil || server.state.filling()) {
			// A large Service is written over several syncs, and this new frontend only waits for its sync.
			// Counting the frontend would make every node fail the check at once.
			continue
		}
		if !h.shared.ready() || server.want == nil || !server.state.exists() || frontend.AwaitsPeers || h.shared.lacks(server.want) != nil {
			return 0, false
		}
		for _, endpoint := range frontend.RealServers() {
			if have := server.real(endpoint.Addr); endpoint.Origin.Ready && (have == nil || have.weight == 0) {
				unreached.Insert(endpoint.Addr.Addr())
				complete = complete && endpoint.Weight == 0
			}
		}
	}
	// A dual-stack pod has an address in each family, and is still one endpoint.
	for _, ipv6 := range [...]bool{false, true} {
		ready := slices.DeleteFunc(slices.Clone(s.plan.LocalEndpoints), func(addr netip.Addr) bool { return addr.Is6() != ipv6 })
		reached := slices.DeleteFunc(ready, unreached.Has)
		if len(ready) > 0 && len(reached) == 0 {
			return 0, complete
		}
		count = max(count, len(reached))
	}
	return count, complete
}
