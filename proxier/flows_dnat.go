package proxier

import (
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Conntrack forwards a flow with a DNAT, whatever happens to the real server in IPVS. If a TCP or SCTP client
// tries again from the same port, its new attempt reuses that DNAT, until a sweep deletes the entry.
//
// A scan of the conntrack table is too slow to run after every change of endpoints. So this file tracks which
// virtual servers can have such flows:
//   - those whose clients our rules steer, that is, redirect to the ClusterIP by DNAT;
//   - those that receive packets from the tunnel of direct server return, or whose port is translated to a pool's target port;
//   - those that may still have flows from kube-proxy's rules or from an earlier frontend, until a scan finds none;
//   - all of them, while another proxy's DNAT rules forward or a routing rule keeps some clients from IPVS.

// noteDNAT sets hasDNAT and asks for a sweep, if the old frontend gave TCP or SCTP flows a DNAT and the new frontend does not.
// It also sets hasDNAT if translatesPort is true. old may be nil.
func (s *virtualServer) noteDNAT(old *plan.Frontend) {
	if s.key.Protocol == ipvs.UDP || s.want == nil {
		return
	}
	if s.translatesPort() {
		s.flows.hasDNAT = true
	}
	if old != nil && makesDNAT(old) && !makesDNAT(s.want) {
		s.flows.hasDNAT = true
		s.flows.stale = true
	}
}

// translatesPort reports whether every new flow gets a DNAT to a pool's port. A scan that finds no such flow then says nothing of the next moment.
func (s *virtualServer) translatesPort() bool { return s.want != nil && s.want.TargetPort != 0 }

// makesDNAT reports whether our rules give some of a frontend's new flows a DNAT.
func makesDNAT(frontend *plan.Frontend) bool {
	return frontend.SteerTo.IsValid() || frontend.Receives || frontend.TargetPort != 0
}

// mayHaveDNAT reports whether a TCP or SCTP virtual server can have flows with a DNAT that are not steered.
func (f *staleFlows) mayHaveDNAT(server *virtualServer) bool {
	if server.flows.hasDNAT || f.otherProxyForwards || f.stream.looksForDNAT(server.key) {
		return true
	}
	if routesPast := f.servers.kernel.RoutesPastIPVS; routesPast != nil && routesPast() {
		return true
	}
	return server.want != nil && makesDNAT(server.want) && !server.want.SteerTo.IsValid()
}

// learnDNAT stores, for each sweep that has looksForDNAT set, whether the scan has left flows with a DNAT that are not steered.
func (f *staleFlows) learnDNAT(sweeps map[ipvs.Key]*sweep) {
	for key, s := range sweeps {
		server := f.servers.byKey[key]
		if server != nil && s.looksForDNAT {
			server.flows.hasDNAT = s.foundDNAT || server.translatesPort()
		}
	}
}

// setOtherProxyForwards records whether another proxy's DNAT rules forward Service traffic. When they stop,
// it has all flows checked: those rules may have sent clients to endpoints that are gone by now.
func (f *staleFlows) setOtherProxyForwards(forwards bool) {
	if f.otherProxyForwards && !forwards {
		for _, server := range f.servers.byKey {
			if server.want != nil && server.key.Fwmark == 0 {
				f.requestSweep(server, nil)
			}
		}
		f.udp.handOver()
		f.stream.handOver()
	}
	f.otherProxyForwards = forwards
}
