package proxier

import (
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// A flow with a DNAT follows its conntrack entry, whatever IPVS does with the real server.
// So does a TCP or SCTP client that tries again from the same port, until a sweep deletes the entry.
//
// A scan of the conntrack table is too slow to follow every change of endpoints. So this file
// keeps track of the virtual servers that can have such flows. Those are the steered ones, and
// those for which a scan has found others: flows that kube-proxy's rules made, or that were once steered.
// On a node where a routing rule keeps some clients from IPVS, it is all of them.

// noteDNAT records that a change from the frontend old, which may be nil, leaves flows with a DNAT behind.
func (s *virtualServer) noteDNAT(old *plan.Frontend) {
	if s.key.Protocol == ipvs.UDP || old == nil || s.want == nil {
		return
	}
	if makesDNAT(old) && !makesDNAT(s.want) {
		s.flows.hasDNAT = true
		s.flows.stale = true
	}
}

// makesDNAT reports whether our rules give some of a frontend's new flows a DNAT.
func makesDNAT(frontend *plan.Frontend) bool {
	return frontend.SteerTo.IsValid() || frontend.Receives
}

// mayHaveDNAT reports whether a TCP or SCTP virtual server can have flows with a DNAT that are not steered.
func (f *staleFlows) mayHaveDNAT(server *virtualServer) bool {
	if server.flows.hasDNAT || f.otherProxyForwards || f.stream.looksForDNAT(server.key) {
		return true
	}
	if routesPast := f.servers.kernel.RoutesPastIPVS; routesPast != nil && routesPast() {
		return true
	}
	return server.want != nil && server.want.Receives && !server.want.SteerTo.IsValid()
}

// learnDNAT records what the scans for a batch have found.
func (f *staleFlows) learnDNAT(sweeps map[ipvs.Key]*sweep) {
	for key, s := range sweeps {
		server := f.servers.byKey[key]
		if server != nil && s.looksForDNAT {
			server.flows.hasDNAT = s.foundDNAT
		}
	}
}

// setOtherProxyForwards records whether another proxy's DNAT rules forward Service traffic. When they stop,
// it has all flows checked: those rules may have sent clients to endpoints that are gone by now.
func (f *staleFlows) setOtherProxyForwards(forwards bool) {
	if f.otherProxyForwards && !forwards {
		for _, server := range f.servers.byKey {
			if server.want != nil {
				f.requestSweep(server, nil)
			}
		}
		f.udp.handOver()
		f.stream.handOver()
	}
	f.otherProxyForwards = forwards
}
