package plan

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// servesOnLocalhost reports whether the port's NodePort must also listen on 127.0.0.1. That is possible only for TCP
// over IPv4.
func (n *Node) servesOnLocalhost(port *cluster.ServicePort, ipv6 bool) bool {
	return n.LocalhostNodePorts && !ipv6 && port.NodePort != 0 && port.Protocol == ipvs.TCP
}

// addLocalhostNodePort adds a Service port's frontend on 127.0.0.1. The port's other frontends start at
// Plan.Frontends[first]. It adds nothing if servesOnLocalhost is false, if another program has the port, or if there is no
// ClusterIP or NodePort frontend to redirect to.
//
// IPVS does not forward a packet from a loopback address to another host (crosses_local_route_boundary). So this frontend is
// always steered (redirected by DNAT) to the ClusterIP or to a NodePort on another address. A target without a Local policy
// is preferred, because the only client is this node, which should reach all endpoints.
func (p *planner) addLocalhostNodePort(a *addresses, port *cluster.ServicePort, first int) {
	if !p.node.servesOnLocalhost(port, a.clusterIP.Is6()) {
		return
	}
	others := p.plan.Frontends[first:]
	if len(a.nodePorts) > 0 && !slices.ContainsFunc(others, func(f Frontend) bool { return f.Kind == NodePort }) {
		return // another program has the port on one address, so the NodePort is left out on all
	}
	key := ipvs.Key{Addr: netip.AddrPortFrom(localhost, port.NodePort), Protocol: port.Protocol}
	i := slices.IndexFunc(others, func(f Frontend) bool { return f.Kind <= NodePort && !f.Local })
	if i < 0 {
		i = slices.IndexFunc(others, func(f Frontend) bool { return f.Kind <= NodePort })
	}
	if i < 0 || !p.addKey(key) || p.noteReserved(key, p.node.holder(key, NodePort)) {
		return
	}
	target := &others[i]
	target.SteeredFrom = append(target.SteeredFrom, key)
	p.plan.Frontends = append(p.plan.Frontends, Frontend{
		Key: key, Port: port, Kind: NodePort, Placement: Own,
		Settings: target.Settings, SourceRanges: p.localhostRanges(a),
		// The packet rules match a NodePort by its number alone, so Local must be the same on all its addresses.
		Local:   slices.ContainsFunc(others, func(f Frontend) bool { return f.Kind == NodePort && f.Local }),
		SteerTo: target.Key.Addr, SteeredEndpoints: target.Endpoints,
		Endpoints: target.Endpoints, Ramp: target.Ramp, Verdict: target.Verdict,
	})
}
