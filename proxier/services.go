package proxier

import (
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// service is a Service and its current plan.
type service struct {
	object *cluster.Service
	plan   plan.Plan
	// lost holds the virtual servers that it was told belong to another Service.
	lost map[ipvs.Key]struct{}
}

func (p *Proxier) takeChanges(r *round) {
	r.Changes = p.store.Take()
	p.progress.begin(r.Changes.Since)
	p.refreshNode(r, false)
	for name, change := range r.Changes.Services {
		p.replan(r, name, change)
	}
}

// replan plans one Service afresh, and queues the virtual servers that it
// claimed before or claims now. It writes nothing.
func (p *Proxier) replan(r *round, name cluster.Name, change cluster.Change) {
	object, endpointSlices := p.store.Service(name)
	old := p.services[name]
	if old == nil && object == nil {
		return
	}
	r.planned++
	next := &service{object: object, plan: plan.For(object, endpointSlices, p.node)}
	if old == nil {
		old = &service{}
	}

	for i := range old.plan.Frontends {
		frontend := &old.plan.Frontends[i]
		server := p.servers[frontend.Key]
		server.claims = slices.DeleteFunc(server.claims, func(c plan.Claim) bool { return c.Frontend == frontend })
		server.markTerminating(change.Terminated)
		p.enqueue(server)
	}
	for i := range next.plan.Frontends {
		frontend := &next.plan.Frontends[i]
		server := p.server(frontend.Key)
		server.claim(plan.Claim{Service: object, Frontend: frontend})
		p.enqueue(server)
		p.checkNodePort(frontend)
		if _, told := old.lost[frontend.Key]; told {
			next.markLost(frontend.Key)
		}
	}

	for _, member := range next.plan.Members {
		p.sets.acquire(member)
	}
	for _, member := range old.plan.Members {
		p.sets.release(member)
	}
	p.moveHealthCheck(r, old, next)
	p.tally.count(&old.plan, -1)
	p.tally.count(&next.plan, 1)

	for _, problem := range next.plan.Problems {
		if !slices.Contains(old.plan.Problems, problem) {
			p.report(object, observe.InvalidValue, problem)
		}
	}
	if object == nil {
		delete(p.services, name)
	} else {
		p.services[name] = next
	}
}

// checkNodePort warns, once, of a NodePort that outgoing connections also use.
func (p *Proxier) checkNodePort(frontend *plan.Frontend) {
	if port := frontend.Key.Addr.Port(); frontend.Kind == plan.NodePort && p.sourcePorts != nil && p.sourcePorts(port) {
		p.sourcePorts = nil
		p.log.Warn("net.ipv4.ip_local_port_range covers a NodePort, so IPVS can take the replies to outgoing connections; "+
			"list the NodePort range in net.ipv4.ip_local_reserved_ports", zap.Uint16("nodePort", port))
	}
}

func (s *service) markLost(key ipvs.Key) {
	if s.lost == nil {
		s.lost = map[ipvs.Key]struct{}{}
	}
	s.lost[key] = struct{}{}
}

// reportConflicts tells each Service that does not get a virtual server, once.
func (p *Proxier) reportConflicts(server *virtualServer) {
	for i, claim := range server.claims {
		claimant := p.services[claim.Service.Name]
		if i == 0 {
			delete(claimant.lost, server.key)
		} else if _, told := claimant.lost[server.key]; !told {
			claimant.markLost(server.key)
			p.report(claim.Service, observe.AddressConflict, fmt.Sprintf("%s is not programmed: Service %s has it", server.key, server.claims[0].Service.Name))
		}
	}
}
