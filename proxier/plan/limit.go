package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// These limits bound what one Service may expand to, in both IP families together. A Service's ports, addresses and
// endpoints multiply, so a small object can ask for more than a node can hold.
const (
	maxVirtualServers = 50_000  // ports times addresses
	maxRealServers    = 250_000 // virtual servers times endpoints
	maxEndpoints      = 50_000  // of one virtual server; the kernel searches them all at each add
	maxSourceRanges   = 100_000 // ports times guarded addresses times ranges
)

// excess returns a message that names the limit that the Service exceeds, or "" if there is none. It only counts, so
// its time is linear in the size of the objects.
func (p *planner) excess() string {
	var virtualServers, realServers, endpoints, sourceRanges int
	for _, clusterIP := range p.service.ClusterIPs {
		if !p.node.proxies(clusterIP) {
			continue
		}
		ipv6 := clusterIP.Is6()
		a := p.addresses(clusterIP)
		ports := slices.Concat(p.service.Ports, rangePorts(p.service))
		sourceRanges += len(ports) * (len(a.balancers)*len(a.balancerRanges) + len(a.externalIPs)*len(a.sourceRanges))
		for _, port := range ports {
			frontends := 1 + len(a.balancers) + len(a.externalIPs)
			ofPort := 0
			if port.NodePort != 0 {
				frontends += len(a.nodePorts)
				sourceRanges += len(a.nodePorts) * len(a.sourceRanges)
			}
			if p.node.servesOnLocalhost(&port, ipv6) {
				frontends++
			}
			for _, match := range p.slicePorts[portName{port.Name, port.Protocol}] {
				ofPort += match.endpoints.of(ipv6)
			}
			if hasShares(p.service.Balancing.Weights) {
				// A port has two sets of pools at most. Each set has a pool for each group, and every endpoint once.
				virtualServers += 2 * min(ofPort, len(p.service.Balancing.Weights)+1)
				realServers += min(frontends, 2) * ofPort
			} else if p.service.Balancing.Offload {
				virtualServers++ // the ClusterIP's pool
				realServers += ofPort
			}
			virtualServers += frontends
			realServers += frontends * ofPort
			endpoints = max(endpoints, ofPort)
		}
	}

	for _, limit := range []struct {
		what       string
		have, most int
	}{
		{"virtual servers (ports times addresses)", virtualServers, maxVirtualServers},
		{"endpoints for one port", endpoints, maxEndpoints},
		{"real servers (ports times addresses times endpoints)", realServers, maxRealServers},
		{"source-range entries (ports times guarded addresses times ranges)", sourceRanges, maxSourceRanges},
	} {
		// The text leaves out the count, which differs by node and changes with each endpoint.
		if limit.have > limit.most {
			return fmt.Sprintf("the Service needs more than %d %s; each node keeps what it has already programmed for the Service, and adds nothing", limit.most, limit.what)
		}
	}
	return ""
}

func count[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}

// LastGood plans a Service that has become too large. last is the latest version that was within the limits, and now is
// the present version. LastGood returns the input that it planned, and the plan.
//
// The input is last, without the addresses, allocated ports and parts of port ranges that now lacks, and with its source ranges narrowed by
// stillAdmitted. It has the node selector of now, if now has one. It uses the present endpoints if the Service still has all its former ports and the result is within the
// limits.
func LastGood(last, now Input, node *Node) (Input, Plan) {
	service := *last.Service
	externalIPs := sets.New(now.Service.ExternalIPs...)
	ingress := sets.New(now.Service.Ingress...)
	ports := sets.New(now.Service.Ports...)
	service.ClusterIPs = slices.DeleteFunc(slices.Clone(service.ClusterIPs), func(addr netip.Addr) bool { return !slices.Contains(now.Service.ClusterIPs, addr) })
	if service.HealthCheckPort != now.Service.HealthCheckPort {
		service.HealthCheckPort = 0
	}
	service.ExternalIPs = slices.DeleteFunc(slices.Clone(service.ExternalIPs), func(addr netip.Addr) bool { return !externalIPs.Has(addr) })
	service.Ingress = slices.DeleteFunc(slices.Clone(service.Ingress), func(in cluster.Ingress) bool { return !ingress.Has(in) })
	// The store tells only which ports of the present ranges belong to others.
	lostPorts := subtract(service.Balancing.PortRanges, slices.Clone(now.Service.Balancing.PortRanges))
	service.Balancing.PortRanges = subtract(service.Balancing.PortRanges, lostPorts)
	service.SourceRanges = stillAdmitted(service.SourceRanges, now.Service.SourceRanges)
	service.Balancing.SourceRanges = stillAdmitted(service.Balancing.SourceRanges, now.Service.Balancing.SourceRanges)
	if selector := now.Service.Balancing.NodeSelector; selector != nil {
		service.Balancing.NodeSelector = selector
	}

	nodePorts := sets.New[uint16]()
	samePorts := true
	for _, port := range now.Service.Ports {
		nodePorts.Insert(port.NodePort)
	}
	service.Ports = slices.Clone(service.Ports)
	for i, port := range service.Ports {
		samePorts = samePorts && ports.Has(port)
		if !nodePorts.Has(port.NodePort) {
			service.Ports[i].NodePort = 0
		}
	}

	// The present slices list only the Service's present ports. If a former port is gone, they would leave that port
	// with no endpoint, so the former slices are used.
	now.Service = &service
	now.Others.Selected = last.Others.Selected
	if samePorts {
		if plan := For(now, node); plan.TooLarge == "" {
			return now, plan
		}
	}
	now.Slices = last.Slices
	return now, newPlanner(now, node).expand()
}

// stillAdmitted returns the source ranges of last that lie within a range of now. In an IP family in which now admits
// every client, all the ranges of last are returned. In any other family, if no range remains or last had none, the
// result has the placeholder that admits no client.
func stillAdmitted(last, now []netip.Prefix) (all []netip.Prefix) {
	for _, ipv6 := range [...]bool{false, true} {
		admitted := ofFamily(last, ipv6)
		if limits := guardRanges(now, ipv6); len(limits) > 0 {
			admitted = rangesWithin(admitted, limits)
			if len(admitted) == 0 {
				admitted = append(admitted, noSource(ipv6))
			}
		}
		all = append(all, admitted...)
	}
	return all
}

// Programmed is what the kernel holds of a virtual server.
type Programmed struct {
	RealServers []netip.AddrPort // only the real servers that get new connections
	// SourceRanges is empty if every client may connect.
	SourceRanges []netip.Prefix
	// Ranges is set if the virtual server stands for port ranges. RealServers then holds those of its pools.
	Ranges []cluster.PortRange
	// External is set if the virtual server was written for an external or load-balancer IP.
	External bool
}

// FromKernel is for a Service that is already too large when the proxy starts. It reconstructs the Service's last good
// version from the virtual servers in the kernel. The result has the ports and port ranges that the kernel has on the Service's
// ClusterIPs, except those of another Service that uses such an address as its external or load-balancer IP.
func FromKernel(now Input, kernel map[ipvs.Key]Programmed, node *Node) Input {
	type number struct {
		port     uint16
		protocol ipvs.Protocol
	}
	declared := map[number]cluster.ServicePort{}
	origins := map[netip.Addr]cluster.Endpoint{}
	for _, port := range now.Service.Ports {
		declared[number{port.Port, port.Protocol}] = port
	}
	for _, slice := range now.Slices {
		for _, endpoint := range slice.Endpoints {
			origins[endpoint.Addr] = endpoint
		}
	}

	service := *now.Service
	service.Ports = nil
	service.SourceRanges = nil
	service.Balancing.PortRanges = nil
	last := Input{Service: &service}
	var rangesByFamily PerFamily[[]cluster.PortRange]
	seen := sets.New[number]()
	for key, found := range kernel {
		if found.External || !slices.Contains(service.ClusterIPs, key.Addr.Addr()) {
			continue
		}
		if len(found.Ranges) > 0 {
			ranges := rangesByFamily.Of(key.Addr.Addr().Is6())
			*ranges = append(*ranges, found.Ranges...)
			last.Slices = append(last.Slices, slicesOf(cluster.ServicePort{Name: RangesPortName, Protocol: key.Protocol}, found.RealServers, origins)...)
			continue
		}
		n := number{key.Addr.Port(), key.Protocol}
		port, isDeclared := declared[n]
		if !isDeclared {
			port = cluster.ServicePort{Name: fmt.Sprint(n.port), Port: n.port, Protocol: n.protocol}
		}
		if !seen.Has(n) {
			seen.Insert(n)
			service.Ports = append(service.Ports, port)
		}
		last.Slices = append(last.Slices, slicesOf(port, found.RealServers, origins)...)
	}
	if len(service.Ports) == 0 {
		return last
	}
	service.Balancing.PortRanges = slices.Concat(rangesByFamily.IPv4, subtract(rangesByFamily.IPv6, rangesByFamily.IPv4))
	slices.SortFunc(service.Balancing.PortRanges, cluster.PortRange.Compare)
	slices.SortFunc(service.Ports, func(a, b cluster.ServicePort) int { return int(a.Port) - int(b.Port) })

	// lookUp reports whether the kernel has all the Service's ports on an address. If not, the address belongs to
	// another Service. All ports of an address have the same source ranges, so only the last port's entry is returned.
	lookUp := func(addr netip.Addr) (found Programmed, exists bool) {
		for _, port := range service.Ports {
			found, exists = kernel[ipvs.Key{Addr: netip.AddrPortFrom(addr, port.Port), Protocol: port.Protocol}]
			if !exists {
				break
			}
		}
		return found, exists
	}
	service.ExternalIPs = slices.DeleteFunc(slices.Clone(service.ExternalIPs), func(addr netip.Addr) bool {
		_, exists := lookUp(addr)
		return !exists
	})
	ranges := sets.New[netip.Prefix]()
	service.Ingress = slices.DeleteFunc(slices.Clone(service.Ingress), func(in cluster.Ingress) bool {
		found, exists := lookUp(in.Addr)
		for _, prefix := range found.SourceRanges {
			if !ranges.Has(prefix) {
				ranges.Insert(prefix)
				service.SourceRanges = append(service.SourceRanges, prefix)
			}
		}
		return !exists
	})
	service.Balancing.SourceRanges = annotatedInKernel(&service, kernel, node)
	if newPlanner(last, node).excess() != "" {
		// The reconstruction exceeds a limit, so it cannot be the last good version. Keep only the ClusterIPs, which
		// need no more than the kernel already has.
		service.ExternalIPs = nil
		service.Ingress = nil
	}
	return last
}

// annotatedInKernel reconstructs the annotation source-ranges for FromKernel. service has the ports, addresses and
// loadBalancerSourceRanges that the kernel has, and still has the present annotation.
//
// In each IP family, an external IP or a NodePort shows the ranges. A Service with neither has only its load-balancer IPs
// to show them.
func annotatedInKernel(service *cluster.Service, kernel map[ipvs.Key]Programmed, node *Node) (all []netip.Prefix) {
	var keys []ipvs.Key
	for _, addr := range service.ExternalIPs {
		keys = append(keys, ipvs.Key{Addr: netip.AddrPortFrom(addr, service.Ports[0].Port), Protocol: service.Ports[0].Protocol})
	}
	for _, port := range service.Ports {
		for _, addr := range node.NodePortAddrs {
			key := ipvs.Key{Addr: netip.AddrPortFrom(addr, port.NodePort), Protocol: port.Protocol}
			if _, exists := kernel[key]; exists {
				keys = append(keys, key)
			}
		}
	}
	for _, ipv6 := range [...]bool{false, true} {
		if i := slices.IndexFunc(keys, func(key ipvs.Key) bool { return key.Addr.Addr().Is6() == ipv6 }); i >= 0 {
			all = append(all, kernel[keys[i]].SourceRanges...)
		} else if service.Balancing.SourceRanges != nil {
			all = append(all, ofFamily(service.SourceRanges, ipv6)...)
		}
	}
	return all
}

// slicesOf makes up EndpointSlices that give the Service port these real servers as its endpoints.
func slicesOf(port cluster.ServicePort, realServers []netip.AddrPort, origins map[netip.Addr]cluster.Endpoint) []*cluster.Slice {
	var all []*cluster.Slice
	byPort := map[uint16]*cluster.Slice{}
	for _, addr := range realServers {
		slice := byPort[addr.Port()]
		if slice == nil {
			slice = &cluster.Slice{Ports: []cluster.SlicePort{{Name: port.Name, Port: addr.Port(), Protocol: port.Protocol}}}
			byPort[addr.Port()] = slice
			all = append(all, slice)
		}
		endpoint, known := origins[addr.Addr()]
		if !known {
			endpoint = cluster.Endpoint{Addr: addr.Addr(), Ready: true, Serving: true}
		}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return all
}
