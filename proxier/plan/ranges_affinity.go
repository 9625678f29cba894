package plan

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// IPVS remembers a client's endpoint for each virtual server. So if a Service has port ranges and ClientIP affinity,
// all its ports and protocols use one pool: a call's signalling and its media then meet in one pod.
//
// Such a pool keeps a connection's port, whatever port its real servers have (ip_vs_sched_persist).
// So a declared port with another target port is first translated to that target port, by DNAT.

// sharesOnePool reports whether all ports of the Service use the same pool.
func (p *planner) sharesOnePool() bool {
	return p.service.AffinitySeconds != 0 && len(p.service.Balancing.PortRanges) > 0
}

// lostRanges stands for the port ranges of a Service that no longer has any. Its protocol does not matter.
var lostRanges = cluster.ServicePort{Name: RangesPortName, Protocol: ipvs.TCP}

// mayHaveLostRanges reports whether a former pool for all ports may be left. It must drain, since it has the declared ports' connections.
func (p *planner) mayHaveLostRanges() bool {
	return p.service.AffinitySeconds != 0 && len(p.service.Balancing.PortRanges) == 0 && len(p.formerPools) > 0
}

// useOnePool gives all frontends of one IP family, but for the NodePorts, the same pools. ranges holds the endpoints of the port ranges.
func (p *planner) useOnePool(clusterIP netip.Addr, ranges choice, frontends []Frontend) {
	port := p.commonPort()
	of := recordOf(clusterIP, port)
	choices := map[Kind]*PoolChoice{}
	for i := range frontends {
		f := &frontends[i]
		if f.Kind == NodePort || !p.joinsPool(f, ranges) || f.Direct || f.Verdict != Forward {
			continue
		}
		kind := poolKind(f)
		if choices[kind] == nil {
			model := Frontend{Kind: kind, Port: port, Endpoints: ranges.cluster}
			if f.Local {
				model.Endpoints = ranges.local
			}
			choices[kind] = p.addPools(of, &model)
		}
		p.choosePools(f, choices[kind])
	}
	p.retirePools(clusterIP, port, ranges.cluster, frontends)
}

// commonPort returns the ServicePort of the pool for all ports. Its protocol decides how the real servers drain.
// That is UDP if any port has UDP, since a UDP flow would otherwise stay on an endpoint that is gone.
func (p *planner) commonPort() *cluster.ServicePort {
	ranges := rangePorts(p.service)
	isUDP := func(port cluster.ServicePort) bool { return port.Protocol == ipvs.UDP }
	port := ranges[max(0, slices.IndexFunc(ranges, isUDP))]
	if slices.ContainsFunc(p.service.Ports, isUDP) {
		port.Protocol = ipvs.UDP
	}
	return &port
}

// joinsPool reports whether a frontend can use the pool of the port ranges, and sets its TargetPort if it needs one.
func (p *planner) joinsPool(f *Frontend, ranges choice) bool {
	if len(f.Ranges) > 0 {
		return true
	}
	if len(f.Endpoints) == 0 {
		return false
	}
	target := f.Endpoints[0].Addr.Port()
	if len(f.Endpoints) != len(ranges.cluster) || slices.ContainsFunc(f.Endpoints, func(e Endpoint) bool { return e.Addr.Port() != target }) {
		p.problem("ClientIP affinity may send a client to one endpoint for port %d/%s and to another for the port ranges: the endpoints have different target ports for that port", f.Port.Port, f.Port.Protocol)
		return false
	}
	if target != f.Key.Addr.Port() {
		f.TargetPort = target
	}
	return true
}

// plansRangesOf reports whether the ranges of a protocol get pools of their own.
func (p *planner) plansRangesOf(protocol ipvs.Protocol) bool {
	return !p.sharesOnePool() && slices.ContainsFunc(p.service.Balancing.PortRanges, func(r cluster.PortRange) bool { return r.Protocol == protocol })
}
