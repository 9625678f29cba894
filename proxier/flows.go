package proxier

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file decides which conntrack entries are stale. The sweeper removes them.

// staleFlows turns what syncs have done into requests for the sweepers.
type staleFlows struct {
	servers     *serverTable
	shared      *sharedObjects
	udp, stream *sweepQueue

	// otherProxyForwards is set while kube-proxy's DNAT rules still forward Service traffic.
	otherProxyForwards bool
}

func newStaleFlows(servers *serverTable, shared *sharedObjects) *staleFlows {
	return &staleFlows{servers: servers, shared: shared, udp: newSweepQueue(), stream: newSweepQueue()}
}

// dueSweep is the sweep that a virtual server needs once the kernel forwards correctly.
type dueSweep struct {
	stale bool  // its flows are to be checked
	cut   []cut // these must go even if their endpoints serve
	// drainBegan is set if a real server has stopped taking new connections.
	drainBegan bool
	// hasDNAT is set while it is known to have TCP or SCTP flows with a DNAT that are not steered. It outlasts the sweep.
	hasDNAT bool
}

// cut stands for the flows to an endpoint whose drain has been ended.
type cut struct {
	endpoint netip.AddrPort
	// steered selects the flows that were steered to the ClusterIP. Those follow
	// their conntrack entries, so removing the real server does not end them.
	steered bool
}

// sweep is what the flows to one virtual server are checked against.
type sweep struct {
	// frontend is nil if its Service is gone. The loop keeps it current, so that a scan spares the flows to a new endpoint.
	frontend atomic.Pointer[plan.Frontend]
	cut      map[cut]bool
	// untranslated is set if flows may have begun while the rules were gone.
	untranslated bool
	// looksForDNAT has the sweeper set foundDNAT, if it keeps a flow with a DNAT that is not steered.
	looksForDNAT, foundDNAT bool
}

// deletes reports whether a flow is stale, and notes the DNAT of one that is not.
func (s *sweep) deletes(protocol ipvs.Protocol, flow conntrack.Flow) bool {
	frontend := s.frontend.Load()
	steered := flow.DNAT && (frontend == nil || frontend.SteerTo.IsValid())
	if s.stale(protocol, flow, frontend, steered) {
		return true
	}
	if flow.DNAT && !steered {
		s.foundDNAT = true
	}
	return false
}

func (s *sweep) stale(protocol ipvs.Protocol, flow conntrack.Flow, frontend *plan.Frontend, steered bool) bool {
	switch {
	case s.cut[cut{flow.Backend, steered}] && !chosen(frontend, flow.Backend, steered):
		return true
	case (protocol == ipvs.UDP || !flow.Replied) && ejected(frontend, flow.Backend, steered):
		return true // its next packet goes to another endpoint
	case s.untranslated && !flow.Replied && !flow.SNAT && !flow.DNAT:
		return true // its next packet is classified anew, and goes to the same endpoint
	case protocol == ipvs.UDP:
		return !serves(frontend, flow.Backend)
	case flow.DNAT && !flow.Replied:
		return !chosen(frontend, flow.Backend, steered) // the client's next attempt from this port would follow it
	default:
		// An attempt from before the Service: its retransmissions would never be masqueraded.
		return frontend != nil && !flow.Replied && flow.Backend == flow.Destination && !serves(frontend, flow.Backend)
	}
}

// serves reports whether a frontend, which may be nil, has a serving endpoint at addr.
func serves(frontend *plan.Frontend, addr netip.AddrPort) bool {
	endpoint := endpointFor(frontend, addr, false)
	return endpoint != nil && endpoint.Serving()
}

// endpointFor returns the endpoint at addr for the steered clients of a frontend, or for its others. Both may be nil.
func endpointFor(frontend *plan.Frontend, addr netip.AddrPort, steered bool) *plan.Endpoint {
	switch {
	case frontend == nil:
		return nil
	case steered:
		return frontend.SteeredEndpoints.Find(addr)
	default:
		return frontend.Endpoints.Find(addr)
	}
}

func chosen(frontend *plan.Frontend, addr netip.AddrPort, steered bool) bool {
	endpoint := endpointFor(frontend, addr, steered)
	return endpoint != nil && endpoint.Weight > 0
}

func ejected(frontend *plan.Frontend, addr netip.AddrPort, steered bool) bool {
	endpoint := endpointFor(frontend, addr, steered)
	return endpoint != nil && endpoint.Ejected()
}

// ejectsMore reports whether next has an ejected endpoint that old has not. Both may be nil.
func ejectsMore(old, next *plan.Frontend) bool {
	return next != nil && (slices.ContainsFunc(next.Endpoints, func(e plan.Endpoint) bool { return e.Ejected() && !ejected(old, e.Addr, false) }) ||
		slices.ContainsFunc(next.SteeredEndpoints, func(e plan.Endpoint) bool { return e.Ejected() && !ejected(old, e.Addr, true) }))
}

// noteChange records what a change from the frontend old, which may be nil, does to a virtual server's flows.
func (f *staleFlows) noteChange(server *virtualServer, old *plan.Frontend, changedOwner bool) {
	next := server.want
	if changedOwner {
		for _, endpoint := range old.SteeredEndpoints {
			server.flows.cut = append(server.flows.cut, cut{endpoint: endpoint.Addr, steered: true})
		}
	}
	if changedOwner && server.flows.hasDNAT {
		// With no frontend, or one that is steered, every flow with a DNAT counts as steered.
		for _, have := range server.reals {
			server.flows.cut = append(server.flows.cut, cut{endpoint: have.addr, steered: true})
		}
	}
	server.noteDNAT(old)
	newlyReached := next != nil && (old == nil || old.Placement != next.Placement)
	server.flows.stale = server.flows.stale || newlyReached || ejectsMore(old, next) || server.key.Protocol == ipvs.UDP && leavesStaleFlows(old, next)
	f.queueOf(server.key).update(server.key, next)
}

// leavesStaleFlows reports whether a change can leave UDP flows that lead nowhere:
// to an endpoint that no longer serves, or past a virtual server that had none.
func leavesStaleFlows(old, next *plan.Frontend) bool {
	if old == nil || next == nil || old.SteerTo != next.SteerTo {
		return true
	}
	if old.Verdict != next.Verdict && old.Verdict != plan.Forward {
		return true
	}
	return slices.ContainsFunc(old.Endpoints, func(e plan.Endpoint) bool { return e.Serving() && !serves(next, e.Addr) })
}

func (f *staleFlows) queueOf(key ipvs.Key) *sweepQueue {
	if key.Protocol == ipvs.UDP {
		return f.udp
	}
	return f.stream
}

// requestSweeps follows the writes of a sync.
func (f *staleFlows) requestSweeps(r *round) {
	for server := range r.servers {
		f.sweepFlows(server)
	}
	f.sweepUntranslatedFlows()
	f.udp.handOver()
	f.stream.handOver()
}

// sweepFlows asks for a virtual server's stale flows to be removed, if it has
// any and the kernel now forwards correctly. Any sooner, they would come back.
func (f *staleFlows) sweepFlows(server *virtualServer) {
	due := &server.flows
	if server.key.Protocol == ipvs.UDP {
		due.drainBegan = false // its flows stay while their endpoints serve
	}
	if !due.stale && !due.drainBegan && len(due.cut) == 0 {
		return
	}
	bound := f.shared.addresses.state(server.key.Addr.Addr()) == present
	if want := server.want; server.state.unknown() || want != nil && (!server.state.exists() || want.Placement == plan.Bound && !bound) {
		f.servers.retry(server, errHeldBack)
		return
	}
	f.sweepSteeredFlows(server)
	if server.key.Protocol != ipvs.UDP {
		// IPVS itself moves or ends the connections that have no DNAT.
		due.cut = slices.DeleteFunc(due.cut, func(c cut) bool { return !c.steered && !due.hasDNAT })
		if f.mayHaveDNAT(server) {
			due.stale = true
		} else if server.want == nil {
			due.stale = false
		}
	}
	if due.stale || len(due.cut) > 0 {
		f.requestSweep(server, due.cut)
	}
	*due = dueSweep{hasDNAT: due.hasDNAT}
}

func (f *staleFlows) requestSweep(server *virtualServer, cuts []cut) {
	looksForDNAT := server.key.Protocol != ipvs.UDP && f.mayHaveDNAT(server)
	s := f.queueOf(server.key).request(server.key, server.want, cuts, false)
	s.looksForDNAT = s.looksForDNAT || looksForDNAT
}

// sweepSteeredFlows passes the drains of a ClusterIP that have begun or ended on to the frontends that steer to it.
func (f *staleFlows) sweepSteeredFlows(server *virtualServer) {
	if server.want == nil || !server.flows.drainBegan && len(server.flows.cut) == 0 {
		return
	}
	cuts := slices.Clone(server.flows.cut)
	for i := range cuts {
		cuts[i].steered = true
	}
	for _, key := range server.want.SteeredFrom {
		if from := f.servers.byKey[key]; from != nil && from.want != nil && from.want.SteerTo == server.key.Addr {
			f.queueOf(key).request(key, from.want, cuts, false)
		}
	}
}

// sweepUntranslatedFlows has all flows checked, once rules or set entries that had gone are back.
func (f *staleFlows) sweepUntranslatedFlows() {
	if !f.shared.rulesWereGone || !f.shared.ready() || !f.shared.sets.settled() {
		return
	}
	f.shared.rulesWereGone = false
	for key, server := range f.servers.byKey {
		if server.want != nil && !server.flows.stale {
			f.queueOf(key).request(key, server.want, nil, true)
		}
	}
}
