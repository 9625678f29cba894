package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// followWinner makes the best claim on a virtual server the wanted one, and
// moves the counts of shared objects from the former claim to it.
func (p *Proxier) followWinner(server *virtualServer) {
	p.reportConflicts(server)
	var winner plan.Claim
	if len(server.claims) > 0 {
		winner = server.claims[0]
	}
	old, next := server.want, winner.Frontend
	if old == next {
		return
	}

	if next != nil {
		p.acquire(next)
	}
	if old != nil {
		p.release(old)
		// A Service that is gone, or has lost the address, does not drain.
		if next == nil || server.owner.Name != winner.Service.Name || server.owner.UID != winner.Service.UID {
			for i := range server.reals {
				server.reals[i].evicted = true
			}
		}
	}
	if port := portOf(winner); port != portOf(plan.Claim{Service: server.owner, Frontend: old}) {
		p.observer.Assigned(server.key, port)
	}
	server.want, server.owner = next, winner.Service

	if server.key.Protocol == ipvs.UDP {
		server.flowsStale = server.flowsStale || strandsFlows(old, next)
		p.flows.update(server.key.Addr, server.reachable())
	}
}

func portOf(claim plan.Claim) observe.ServicePort {
	if claim.Frontend == nil {
		return observe.ServicePort{}
	}
	return observe.ServicePort{Service: claim.Service.Name, Port: claim.Frontend.Port.Port, Protocol: claim.Frontend.Port.Protocol}
}

// acquire counts the shared objects that a frontend needs.
func (p *Proxier) acquire(frontend *plan.Frontend) {
	for _, member := range frontend.Members() {
		p.sets.acquire(member)
	}
	for _, element := range frontend.Elements() {
		p.elements.acquire(element)
	}
	if frontend.Placement == plan.Bound {
		p.addresses.acquire(frontend.Key.Addr.Addr())
	}
}

func (p *Proxier) release(frontend *plan.Frontend) {
	for _, member := range frontend.Members() {
		p.sets.release(member)
	}
	for _, element := range frontend.Elements() {
		p.elements.release(element)
	}
	if frontend.Placement == plan.Bound {
		p.addresses.release(frontend.Key.Addr.Addr())
	}
}

// strandsFlows reports whether a change can leave UDP flows that lead nowhere:
// to an endpoint that no longer serves, or past a virtual server that had none.
func strandsFlows(old, next *plan.Frontend) bool {
	if old == nil || next == nil || old.Placement != next.Placement || old.SteerTo != next.SteerTo {
		return true
	}
	if old.Verdict != next.Verdict && old.Verdict != plan.Forward {
		return true
	}
	return slices.ContainsFunc(old.Endpoints, func(e plan.Endpoint) bool { return e.Serving() && !serves(next, e.Addr) })
}
