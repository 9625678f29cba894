package plan

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// servesOnLocalhost reports whether a port's NodePort is to be on 127.0.0.1 too, in one family.
func (n *Node) servesOnLocalhost(port *cluster.ServicePort, ipv6 bool) bool {
	return n.LocalhostNodePorts && !ipv6 && port.NodePort != 0 && port.Protocol == ipvs.TCP
}

// addLocalhostNodePort adds the frontend on 127.0.0.1 for a Service port, whose other frontends start at index first.
//
// IPVS forwards nothing from a loopback address, so the frontend is always steered to another one.
// Its only client is this node, which gets the cluster set unless both policies are Local.
func (p *planner) addLocalhostNodePort(a *addresses, port *cluster.ServicePort, first int) {
	if !p.node.servesOnLocalhost(port, a.clusterIP.Is6()) {
		return
	}
	others := p.plan.Frontends[first:]
	if len(a.nodePorts) > 0 && !slices.ContainsFunc(others, func(f Frontend) bool { return f.Kind == NodePort }) {
		return // a program of the node has that number, and a NodePort has all its addresses or none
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
		Settings: target.Settings,
		// The rules know a NodePort by its number alone, so this must agree with the other addresses.
		Local:   slices.ContainsFunc(others, func(f Frontend) bool { return f.Kind == NodePort && f.Local }),
		SteerTo: target.Key.Addr, SteeredEndpoints: target.Endpoints,
		Endpoints: target.Endpoints, Ramp: target.Ramp, Verdict: target.Verdict,
	})
}
