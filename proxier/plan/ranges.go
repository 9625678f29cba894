package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// All port ranges of one protocol on one address make one frontend. Its key has their lowest port, and stands for all of
// them in the ipsets and nftables sets: the packet rules look a range's port up under that key. The frontend's own virtual
// server is empty. A pool (pools.go) has the real servers, with port 0, for which IPVS keeps the port that the client asked for.

// RangesPortName is the name of the ServicePort that stands for the port ranges of one protocol. No port of a spec can have that name.
const RangesPortName = "port ranges"

// maxPieces limits into how many pieces other programs' ports may cut the ranges of one frontend. The ports above the last piece are left out.
const maxPieces = 256

// rangePorts returns a ServicePort for each protocol in which the Service has a range. Its number is the lowest port of those ranges.
func rangePorts(service *cluster.Service) (ports []cluster.ServicePort) {
	for _, r := range service.Balancing.PortRanges {
		if len(ports) == 0 || ports[len(ports)-1].Protocol != r.Protocol {
			ports = append(ports, cluster.ServicePort{Name: RangesPortName, Port: r.First, Protocol: r.Protocol})
		}
	}
	return ports
}

// recordOf returns the PoolRecord.Of for the pools of a port.
func recordOf(clusterIP netip.Addr, port *cluster.ServicePort) ipvs.Key {
	number := port.Port
	if port.Name == RangesPortName {
		number = 0
	}
	return ipvs.Key{Addr: netip.AddrPortFrom(clusterIP, number), Protocol: port.Protocol}
}

// Serves reports whether a port of the frontend's protocol is its own, or lies in its ranges.
func (f *Frontend) Serves(port uint16) bool {
	return port == f.Key.Addr.Port() || slices.ContainsFunc(f.Ranges, func(r cluster.PortRange) bool { return r.Contains(r.Protocol, port) })
}

// cutRanges gives a frontend those ports of the Service's ranges that nobody else has on its address, and the key that stands for them.
// It reports false if no port is left.
func (p *planner) cutRanges(f *Frontend) bool {
	addr := f.Key.Addr.Addr()
	if kind, _ := kindOf(p.service, addr); kind != f.Kind {
		return false // the Service has this address twice, and the other kind has the ranges
	}
	if f.Placement == Elsewhere && !slices.Contains(p.node.Object.Addrs, addr) {
		return false // only the node that has the address knows which of the ports its own programs use, so the packets go there
	}
	wanted := slices.DeleteFunc(slices.Clone(p.service.Balancing.PortRanges), func(r cluster.PortRange) bool { return r.Protocol != f.Key.Protocol })
	if f.Placement != Bound && f.Kind != ClusterIP {
		p.plan.SharedRanges = append(p.plan.SharedRanges, wanted...)
	}

	holes := p.service.DeclaredPorts()
	for _, taken := range slices.Concat(p.portsOfOtherServices(f), p.portsOfNode(f)) {
		if slices.ContainsFunc(wanted, taken.ports.Overlaps) {
			holes = append(holes, taken.ports)
			p.noteLeftOut(taken.ports, addr, "it belongs to "+taken.holder)
		}
	}
	f.Ranges = subtract(wanted, holes)
	if len(f.Ranges) > maxPieces {
		rest := cluster.PortRange{Protocol: f.Key.Protocol, First: f.Ranges[maxPieces].First, Last: f.Ranges[len(f.Ranges)-1].Last}
		p.problem("%s of the port ranges is left out on %s: ports that other Services or programs use split the ranges into more than %d pieces", rest, addr, maxPieces)
		f.Ranges = f.Ranges[:maxPieces]
	}
	if len(f.Ranges) == 0 {
		return false
	}
	f.Key.Addr = netip.AddrPortFrom(addr, f.Ranges[0].First)
	f.Hairpins = nil // the rules also recognise an endpoint's flow to itself without an ipset
	return true
}

// noteLeftOut adds to Plan.Reserved, unless that list already has maxReserved entries.
func (p *planner) noteLeftOut(ports cluster.PortRange, addr netip.Addr, reason string) {
	text := fmt.Sprintf("%s on %s is left out of the port ranges: %s", ports, addr, reason)
	if len(p.plan.Reserved) < maxReserved && !slices.Contains(p.plan.Reserved, text) {
		p.plan.Reserved = append(p.plan.Reserved, text)
	}
}

// takenPorts are ports that a range must leave to someone else.
type takenPorts struct {
	ports  cluster.PortRange
	holder string
}

// portsOfOtherServices lists what other Services have on a frontend's address. A declared port always wins over a range.
// Between two ranges, the order of Claim.Beats decides.
func (p *planner) portsOfOtherServices(f *Frontend) (taken []takenPorts) {
	for _, other := range p.others.Sharing {
		kind, hasAddr := kindOf(other, f.Key.Addr.Addr())
		if !hasAddr {
			continue
		}
		ports := other.DeclaredPorts()
		if (Claim{other, &ofKind[kind]}).Beats(Claim{p.service, f}) {
			ports = append(ports, other.Balancing.PortRanges...)
		}
		for _, r := range ports {
			taken = append(taken, takenPorts{r, "Service " + other.Name.String()})
		}
	}
	return taken
}

// kindOf returns what an address is to a Service. It reports false if the Service has no frontend there.
func kindOf(service *cluster.Service, addr netip.Addr) (Kind, bool) {
	switch {
	case slices.Contains(service.ClusterIPs, addr):
		return ClusterIP, true
	case slices.Contains(service.Ingress, cluster.Ingress{Addr: addr}):
		return LoadBalancer, service.HasFamily(addr.Is6())
	default:
		return ExternalIP, service.HasFamily(addr.Is6()) && slices.Contains(service.ExternalIPs, addr)
	}
}

// portsOfNode lists the NodePorts and the reserved ports (reserved.go) on a frontend's address, in order.
func (p *planner) portsOfNode(f *Frontend) (taken []takenPorts) {
	n := p.node
	addr := f.Key.Addr.Addr()
	candidates := []uint16{n.HealthzPort, cmp.Or(n.Object.KubeletPort, defaultKubeletPort)}
	for _, server := range n.Peers.APIServer {
		candidates = append(candidates, server.Port())
	}
	if f.Placement != Bound && f.Kind != ClusterIP {
		for _, port := range p.others.NodePorts {
			taken = append(taken, takenPorts{port, "a Service's NodePort or health check"})
		}
		for daemon := range n.Daemons {
			candidates = append(candidates, daemon.Addr.Port())
		}
	}
	// A host-network endpoint's own sockets must stay in the range, or the source ranges would not guard them (see reservedFor).
	keepsDaemons := f.Kind == LoadBalancer && f.Placement != Bound && p.hasEndpointOnNodeAddr(addr.Is6())
	slices.Sort(candidates)
	for _, port := range slices.Compact(candidates) {
		holder := n.holder(ipvs.Key{Addr: netip.AddrPortFrom(addr, port), Protocol: f.Key.Protocol}, f.Kind)
		if holder == aDaemon && keepsDaemons && port >= firstUnprivilegedPort {
			holder = ""
		}
		if f.Kind == LoadBalancer && f.Key.Protocol == ipvs.TCP && port == n.HealthzPort {
			holder = "the proxy" // some load balancers probe it on their own address
		}
		if holder != "" {
			taken = append(taken, takenPorts{cluster.OnePort(f.Key.Protocol, port), holder})
		}
	}
	return taken
}

// firstUnprivilegedPort keeps a range from taking the port of a system daemon such as sshd.
const firstUnprivilegedPort = 1024

// hasEndpointOnNodeAddr reports whether the Service has a host-network endpoint, on any node, in an IP family.
func (p *planner) hasEndpointOnNodeAddr(ipv6 bool) bool {
	return slices.ContainsFunc(p.slices, func(slice *cluster.Slice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e cluster.Endpoint) bool {
			return e.Addr.Is6() == ipv6 && p.node.placement(e.Addr, LoadBalancer) != Bound
		})
	})
}

// subtract returns the parts of ranges that lie in no hole. ranges must be sorted, and must not overlap. subtract sorts holes.
func subtract(ranges, holes []cluster.PortRange) (pieces []cluster.PortRange) {
	slices.SortFunc(holes, cluster.PortRange.Compare)
	for _, r := range ranges {
		next := int(r.First) // the lowest port that is in no piece or hole yet
		for _, hole := range holes {
			if !hole.Overlaps(r) {
				continue
			}
			if int(hole.First) > next {
				pieces = append(pieces, cluster.PortRange{Protocol: r.Protocol, First: uint16(next), Last: hole.First - 1})
			}
			next = max(next, int(hole.Last)+1)
		}
		if next <= int(r.Last) {
			pieces = append(pieces, cluster.PortRange{Protocol: r.Protocol, First: uint16(next), Last: r.Last})
		}
	}
	return pieces
}

// reservesOtherwiseInRanges reports whether two states of the node may reserve different ports of a Service's ranges.
func reservesOtherwiseInRanges(before, after *Node, service *cluster.Service) bool {
	inRanges := func(all Daemons) Daemons {
		some := maps.Clone(all)
		maps.DeleteFunc(some, func(key ipvs.Key, _ bool) bool {
			return !slices.ContainsFunc(service.Balancing.PortRanges, func(r cluster.PortRange) bool { return r.Contains(key.Protocol, key.Addr.Port()) })
		})
		return some
	}
	return before.Object.KubeletPort != after.Object.KubeletPort || !slices.Equal(before.Object.Addrs, after.Object.Addrs) ||
		!slices.Equal(before.Peers.APIServer, after.Peers.APIServer) || !maps.Equal(inRanges(before.Daemons), inRanges(after.Daemons))
}
