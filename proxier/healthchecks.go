package proxier

import (
	"net/netip"
	"slices"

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
	// due holds the ports to publish. One that counts fewer endpoints until a write succeeds stays there.
	due map[uint16]bool
}

func newHealthCheckPorts(server healthChecks, servers *serverTable, shared *sharedObjects) *healthCheckPorts {
	return &healthCheckPorts{server: server, servers: servers, shared: shared, byPort: map[uint16][]*service{}, due: map[uint16]bool{}}
}

// move passes a Service's wish for a port from its old plan to its new one.
func (h *healthCheckPorts) move(old, next *service) {
	if port := old.plan.HealthCheckPort; port != 0 {
		h.byPort[port] = slices.DeleteFunc(h.byPort[port], func(s *service) bool { return s == old })
		h.due[port] = true
	}
	if port := next.plan.HealthCheckPort; port != 0 {
		h.byPort[port] = append(h.byPort[port], next)
		h.due[port] = true
	}
}

// publish tells load balancers what the kernel now does.
func (h *healthCheckPorts) publish(r *round, services map[cluster.Name]*service) {
	recheck := func(name cluster.Name) {
		if s := services[name]; s != nil && s.plan.HealthCheckPort != 0 {
			h.due[s.plan.HealthCheckPort] = true
		}
	}
	for _, name := range r.caughtUp {
		recheck(name)
	}
	for _, server := range r.wanted {
		if server.owner.HealthCheckPort != 0 && !server.backlog.pending() { // else at the end of it
			recheck(server.owner.Name)
		}
	}
	// A shared object does not know whose it is, so a failure puts all checks in doubt.
	if len(r.failures) > 0 {
		for port := range h.byPort {
			h.due[port] = true
		}
	}
	due := h.due
	h.due = map[uint16]bool{}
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
			h.due[port] = true
		}
		h.server.Set(healthcheck.Check{Namespace: owner.object.Name.Namespace, Name: owner.object.Name.Name, Port: port, LocalEndpoints: count})
	}
}

// forwardedLocalEndpoints counts the ready local endpoints that all of a Service's
// external frontends forward to. It reports whether the kernel has all that they need.
func (h *healthCheckPorts) forwardedLocalEndpoints(s *service) (count int, complete bool) {
	complete = true
	unreached := map[netip.Addr]bool{}
	for i := range s.plan.Frontends {
		frontend := &s.plan.Frontends[i]
		server := h.servers.byKey[frontend.Key]
		if frontend.Kind == plan.ClusterIP || server.claims[0].Frontend != frontend {
			continue
		}
		if s.announced && server.isQueued(toWriteInTurn) && (server.want == nil || server.state.filling()) {
			continue // or each new port of a large Service would take it off all nodes
		}
		if !h.shared.ready() || server.want == nil || !server.state.exists() || frontend.AwaitsPeers || h.shared.lacks(server.want) != nil {
			return 0, false
		}
		for _, endpoint := range frontend.Endpoints {
			if have := server.real(endpoint.Addr); endpoint.Origin.Ready && (have == nil || have.weight == 0) {
				unreached[endpoint.Addr.Addr()] = true
				complete = complete && endpoint.Weight == 0
			}
		}
	}
	// A dual-stack pod has an address in each family, and is still one endpoint.
	for _, ipv6 := range [...]bool{false, true} {
		ready := slices.DeleteFunc(slices.Clone(s.plan.LocalEndpoints), func(addr netip.Addr) bool { return addr.Is6() != ipv6 })
		reached := slices.DeleteFunc(ready, func(addr netip.Addr) bool { return unreached[addr] })
		if len(ready) > 0 && len(reached) == 0 {
			return 0, complete
		}
		count = max(count, len(reached))
	}
	return count, complete
}
