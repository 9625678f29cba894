package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// defaultKubeletPort applies where the Node object names none.
const defaultKubeletPort = 10250

// Daemons holds the addresses and ports on which this node's own programs listen. The value is true if root opened the
// socket and it cannot be a client's socket. Only such a socket has priority over a NodePort.
type Daemons map[ipvs.Key]bool

// SharedPort is a port that a Service wants on a node's address, where the node's own sockets could use it too.
type SharedPort struct {
	Number   uint16
	NodePort bool
}

// share adds a port to Plan.SharedPorts, unless it equals the last element. The frontends of one port are planned one
// after another, so this avoids most duplicates.
func (p *planner) share(port SharedPort) {
	if ports := p.plan.SharedPorts; len(ports) == 0 || ports[len(ports)-1] != port {
		p.plan.SharedPorts = append(p.plan.SharedPorts, port)
	}
}

// listensOn reports whether a daemon listens on key, and whether root opened the socket. If wildcard is set, a socket
// on 0.0.0.0 or :: counts too.
func (d Daemons) listensOn(key ipvs.Key, wildcard bool) (listens, root bool) {
	root, listens = d[key]
	if wildcard {
		everywhere := netip.IPv4Unspecified()
		if key.Addr.Addr().Is6() {
			everywhere = netip.IPv6Unspecified()
		}
		key.Addr = netip.AddrPortFrom(everywhere, key.Addr.Port())
		byRoot, found := d[key]
		listens = listens || found
		root = root || byRoot
	}
	return listens, root
}

// reservedFor names the program that already has the frontend's address and port. It returns "" if the frontend may be
// programmed. A load-balancer IP is programmed in spite of a daemon if the Service has a host-network endpoint on that port.
func (n *Node) reservedFor(f *Frontend) string {
	if len(f.Ranges) > 0 {
		return "" // cutRanges has left out the reserved ports
	}
	holder := n.holder(f.Key, f.Kind)
	if holder == aDaemon && f.Kind == LoadBalancer && n.hasHostNetworkEndpoint(f) {
		return "" // without the frontend, clients would reach the daemon with no check of the source ranges
	}
	return holder
}

// maxReserved bounds the reports of one Service's reserved ports.
const maxReserved = 8

// noteReserved reports whether holder names a program. If so, it notes in Plan.Reserved that key is not programmed, unless
// that list already has maxReserved entries.
func (p *planner) noteReserved(key ipvs.Key, holder string) bool {
	if holder != "" && len(p.plan.Reserved) < maxReserved {
		p.plan.Reserved = append(p.plan.Reserved, fmt.Sprintf("%s is not programmed: it belongs to %s", key, holder))
	}
	return holder != ""
}

const aDaemon = "a program that listens there"

// holder names the program that has priority over a Service for an address and port: the API server, the kubelet, the
// proxy itself or another daemon. It returns "" if there is none.
func (n *Node) holder(key ipvs.Key, kind Kind) string {
	if kind == ClusterIP {
		return ""
	}
	addr := key.Addr.Addr()
	port := key.Addr.Port()
	tcp := key.Protocol == ipvs.TCP
	if tcp && slices.Contains(n.Peers.APIServer, key.Addr) {
		return "the API server"
	}
	placement := n.placement(addr, kind)
	if placement == Bound {
		return ""
	}
	// ofNode is set if the address is a node's. A load balancer such as kube-vip may put its own IP on a device. That
	// IP is not a node's, so the kubelet, the proxy and wildcard listeners do not reserve its ports. Other nodes are
	// assumed to run the same daemons as this node.
	ofNode := kind != LoadBalancer || placement == Elsewhere || slices.Contains(n.Object.Addrs, addr)
	switch listens, root := n.Daemons.listensOn(key, ofNode); {
	case tcp && ofNode && port == cmp.Or(n.Object.KubeletPort, defaultKubeletPort):
		return "the kubelet"
	case tcp && ofNode && port == n.HealthzPort:
		return "the proxy"
	case listens && (root || kind != NodePort): // otherwise any user could take a NodePort from its Service
		return aDaemon
	}
	return ""
}

// hasHostNetworkEndpoint reports whether one of the frontend's endpoints has a node's address and the frontend's port.
// An endpoint on any node counts, because this node's endpoint may have left its slice and still be listening.
func (n *Node) hasHostNetworkEndpoint(f *Frontend) bool {
	return slices.ContainsFunc(f.Endpoints, func(e Endpoint) bool {
		return e.Addr.Port() == f.Key.Addr.Port() && n.placement(e.Addr.Addr(), LoadBalancer) != Bound
	})
}

// reservesOtherwise reports whether the program that holds one of the Service's ports may differ between two states of
// the node.
func reservesOtherwise(before, after *Node, service *cluster.Service) bool {
	differs := func(addr netip.Addr, port uint16, protocol ipvs.Protocol, kind Kind) bool {
		key := ipvs.Key{Addr: netip.AddrPortFrom(addr, port), Protocol: protocol}
		return before.holder(key, kind) != after.holder(key, kind)
	}
	if len(service.Balancing.PortRanges) > 0 && service.HasExternalAddr() && reservesOtherwiseInRanges(before, after, service) {
		return true
	}
	if len(service.Ports)*(len(service.ExternalIPs)+len(service.Ingress)) > maxVirtualServers {
		return true // planning rejects so large a Service faster than the search below would end
	}
	return slices.ContainsFunc(service.Ports, func(port cluster.ServicePort) bool {
		return slices.ContainsFunc(service.ExternalIPs, func(addr netip.Addr) bool { return differs(addr, port.Port, port.Protocol, ExternalIP) }) ||
			slices.ContainsFunc(service.Ingress, func(in cluster.Ingress) bool { return differs(in.Addr, port.Port, port.Protocol, LoadBalancer) }) ||
			after.servesOnLocalhost(&port, false) && differs(localhost, port.NodePort, port.Protocol, NodePort) ||
			port.NodePort != 0 && slices.ContainsFunc(after.NodePortAddrs, func(addr netip.Addr) bool { return differs(addr, port.NodePort, port.Protocol, NodePort) })
	})
}
