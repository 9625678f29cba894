package proxier

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file decides which conntrack entries are stale: their packets would go to an endpoint
// that no longer serves, or past IPVS. A sweeper (sweeper.go) scans conntrack and deletes those entries.
//
// A flow is steered if our rules have redirected it by DNAT from another frontend to the Service's ClusterIP.
// An endpoint is chosen if the plan gives it a weight above 0, and ejected if outlier detection has found that it does not answer.

// staleFlows turns the writes of each sync into requests for the two sweepers: one for UDP, and one for TCP and SCTP.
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

// dueSweep says which of a virtual server's flows must be checked. The request is sent once the kernel forwards that virtual server correctly.
type dueSweep struct {
	stale bool  // all its flows must be checked against the frontend
	cut   []cut // these flows must be deleted even if their endpoint still serves, unless it is chosen again
	// drainBegan is set if a real server has stopped taking new connections.
	drainBegan bool
	// lostRanges holds the port ranges that the frontend had before. The flows to those that it no longer has are stale.
	lostRanges []cluster.PortRange
	// hasDNAT is set while the virtual server may have TCP or SCTP flows with a DNAT that are not steered.
	// Unlike the other fields, it is not cleared when the request is sent.
	hasDNAT bool
}

// cut selects the flows to one endpoint for deletion. The endpoint's drain has ended, or its Service has lost the virtual server.
type cut struct {
	endpoint netip.AddrPort
	// steered selects the flows that our rules have steered to the ClusterIP by DNAT. Conntrack
	// forwards those flows, so deleting the real server does not end them.
	steered bool
}

// sweep is one request to a sweeper: what the flows to one virtual server are to be checked against.
type sweep struct {
	// frontend is nil if the Service is gone. The loop updates it during a scan, so that the scan spares the flows to a new endpoint.
	frontend atomic.Pointer[plan.Frontend]
	cut      map[cut]bool
	// lostRanges is as in dueSweep.
	lostRanges []cluster.PortRange
	// untranslated is set if flows may have begun while our rules were missing. Such flows lack their NAT.
	untranslated bool
	// looksForDNAT asks whether the virtual server still has flows with a DNAT that are not steered. The sweeper answers in foundDNAT.
	looksForDNAT, foundDNAT bool
}

// deletes reports whether a flow is stale. If the flow stays and has a DNAT that is not steered, deletes sets foundDNAT.
func (s *sweep) deletes(protocol ipvs.Protocol, flow conntrack.Flow) bool {
	frontend := s.frontend.Load()
	if frontend != nil && !frontend.Serves(flow.Destination.Port()) {
		frontend = nil
	}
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
	isCut := s.cut[cut{flow.Backend, steered}] || s.cut[cut{withoutPort(flow.Backend), steered}]
	switch {
	case isCut && !chosen(frontend, flow.Backend, steered):
		return true
	case (protocol == ipvs.UDP || !flow.Replied) && ejected(frontend, flow.Backend, steered):
		return true // without its entry, the flow's next packet goes to another endpoint
	case s.untranslated && !flow.Replied && !flow.SNAT && !flow.DNAT:
		return true // without its entry, the flow's next packet is masqueraded, and IPVS sends it to the same endpoint
	case protocol == ipvs.UDP:
		return !serves(frontend, flow.Backend)
	case flow.DNAT && !flow.Replied:
		return !chosen(frontend, flow.Backend, steered) // the client's next attempt from this port would reuse the entry's DNAT
	default:
		// The client tried to connect before the Service existed. With that entry, its retransmissions would never be masqueraded.
		return frontend != nil && !flow.Replied && flow.Backend == flow.Destination && !serves(frontend, flow.Backend)
	}
}

// withoutPort returns an endpoint's address as a pool for port ranges has it.
func withoutPort(addr netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(addr.Addr(), 0) }

// serves reports whether a frontend, which may be nil, has a serving endpoint at addr.
func serves(frontend *plan.Frontend, addr netip.AddrPort) bool {
	endpoint := endpointFor(frontend, addr, false)
	return endpoint != nil && endpoint.Serving()
}

// endpointFor returns a frontend's endpoint at addr, or nil. If steered is set, it looks among the endpoints
// for clients that are steered to the ClusterIP. The frontend may be nil.
func endpointFor(frontend *plan.Frontend, addr netip.AddrPort, steered bool) *plan.Endpoint {
	if frontend == nil {
		return nil
	}
	if len(frontend.Ranges) > 0 {
		addr = withoutPort(addr)
	}
	if steered {
		return frontend.SteeredEndpoints.Find(addr)
	}
	return frontend.Endpoints.Find(addr)
}

func chosen(frontend *plan.Frontend, addr netip.AddrPort, steered bool) bool {
	endpoint := endpointFor(frontend, addr, steered)
	return endpoint != nil && endpoint.Weight > 0
}

func ejected(frontend *plan.Frontend, addr netip.AddrPort, steered bool) bool {
	endpoint := endpointFor(frontend, addr, steered)
	return endpoint != nil && endpoint.Ejected()
}

// ejectsMore reports whether the frontend next ejects an endpoint that the frontend old does not. Either may be nil.
func ejectsMore(old, next *plan.Frontend) bool {
	return next != nil && (slices.ContainsFunc(next.Endpoints, func(e plan.Endpoint) bool { return e.Ejected() && !ejected(old, e.Addr, false) }) ||
		slices.ContainsFunc(next.SteeredEndpoints, func(e plan.Endpoint) bool { return e.Ejected() && !ejected(old, e.Addr, true) }))
}

// noteChange is called when a virtual server gets a new frontend. It records which flows that change makes stale. old may be nil.
func (f *staleFlows) noteChange(server *virtualServer, old *plan.Frontend, changedOwner bool) {
	next := server.want
	if changedOwner {
		for _, endpoint := range old.SteeredEndpoints {
			server.flows.cut = append(server.flows.cut, cut{endpoint: endpoint.Addr, steered: true})
		}
	}
	if changedOwner && server.flows.hasDNAT {
		// Once the frontend is gone or is steered, sweep.deletes counts every flow with a DNAT as steered. So cut those too.
		for _, have := range server.reals {
			server.flows.cut = append(server.flows.cut, cut{endpoint: have.addr, steered: true})
		}
	}
	server.noteDNAT(old)
	if old != nil && (next == nil || !slices.Equal(old.Ranges, next.Ranges)) {
		server.flows.lostRanges = append(server.flows.lostRanges, old.Ranges...)
	}
	newlyReached := next != nil && (old == nil || old.Placement != next.Placement || !slices.Equal(old.Ranges, next.Ranges))
	server.flows.stale = server.flows.stale || newlyReached || ejectsMore(old, next) || server.key.Protocol == ipvs.UDP && leavesStaleFlows(old, next)
	f.queueOf(server.key).update(server.key, next)
}

// leavesStaleFlows reports whether a change of a frontend can leave UDP flows that lead nowhere. Those are flows
// to an endpoint that no longer serves, and flows that began while the frontend had no endpoint.
// It also reports true if the frontend is new or gone, or if its SteerTo has changed.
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

// requestSweeps runs after the writes of a sync, and hands the due requests to the sweepers.
func (f *staleFlows) requestSweeps(r *round) {
	for server := range r.servers {
		f.sweepFlows(server)
	}
	f.sweepUntranslatedFlows()
	f.udp.handOver()
	f.stream.handOver()
}

// sweepFlows requests the deletion of a virtual server's stale flows, if it may have any. It waits
// until the kernel forwards that virtual server correctly: any sooner, the next packet would create the stale flow again.
func (f *staleFlows) sweepFlows(server *virtualServer) {
	due := &server.flows
	if server.key.Protocol == ipvs.UDP {
		due.drainBegan = false // a UDP flow may stay on a draining endpoint for as long as the endpoint serves
	}
	if !due.stale && !due.drainBegan && len(due.cut) == 0 {
		return
	}
	bound := f.shared.addresses.state(server.key.Addr.Addr()) == present
	if want := server.want; server.state.unknown() || want != nil && !want.Retired() && (!server.state.exists() || want.Placement == plan.Bound && !bound) {
		f.servers.retry(server, errHeldBack)
		return
	}
	if server.key.Fwmark != 0 {
		f.passOnSweep(server)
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
	s.lostRanges = append(s.lostRanges, server.flows.lostRanges...)
}

// sweepSteeredFlows is for a ClusterIP on which a drain has begun or ended. It requests a sweep for each
// frontend that steers clients to that ClusterIP, because conntrack lists those flows under the frontend's address.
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

// sweepUntranslatedFlows has the flows of the wanted virtual servers checked, after missing rules or ipset entries have been restored.
// It waits for the end of the read-back, and skips a virtual server whose own sweep is still due.
func (f *staleFlows) sweepUntranslatedFlows() {
	if !f.shared.rulesWereGone || !f.shared.ready() || !f.shared.sets.settled() || !f.servers.queue.isEmpty(toRead) {
		return
	}
	f.shared.rulesWereGone = false
	for key, server := range f.servers.byKey {
		if server.want != nil && key.Fwmark == 0 && !server.flows.stale {
			f.queueOf(key).request(key, server.want, nil, true)
		}
	}
}
