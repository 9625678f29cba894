package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A Service's lists multiply, so a small object can ask for more than a node
// can hold. These bound what one Service may expand to, both families together.
const (
	maxVirtualServers = 50_000  // ports times addresses
	maxRealServers    = 250_000 // that, times endpoints
	maxEndpoints      = 50_000  // of one virtual server: the kernel searches them all for each that it adds
	maxSourceRanges   = 100_000 // ports times load-balancer IPs times ranges
)

// excess says which limit the Service is past, if any. It takes time in proportion to the objects' size.
func (p *planner) excess() string {
	var virtualServers, realServers, endpoints, sourceRanges int
	for _, clusterIP := range p.service.ClusterIPs {
		if !p.node.proxies(clusterIP) {
			continue
		}
		ipv6 := clusterIP.Is6()
		a := p.addresses(clusterIP)
		sourceRanges += len(p.service.Ports) * len(a.balancers) * len(a.sourceRanges)
		for _, port := range p.service.Ports {
			frontends := 1 + len(a.balancers) + len(a.externalIPs)
			ofPort := 0
			if port.NodePort != 0 {
				frontends += len(a.nodePorts)
			}
			if p.node.servesOnLocalhost(&port, ipv6) {
				frontends++
			}
			for _, match := range p.slicePorts[portName{port.Name, port.Protocol}] {
				ofPort += match.endpoints.of(ipv6)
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
		{"source-range entries (ports times load-balancer IPs times ranges)", sourceRanges, maxSourceRanges},
	} {
		// The text leaves out the count, which differs by node and changes with each endpoint.
		if limit.have > limit.most {
			return fmt.Sprintf("the Service needs more than %d %s; nodes keep what they had programmed for it, and add nothing", limit.most, limit.what)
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

// LastGood plans a Service that is now too large by its last version that was
// not, and returns the version that it planned. That one gives up the addresses,
// allocated ports and clients that the Service no longer has, and follows its endpoints while they fit.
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
	service.SourceRanges = slices.Concat(
		stillAdmitted(service.SourceRanges, now.Service.SourceRanges, cluster.NoSource4),
		stillAdmitted(service.SourceRanges, now.Service.SourceRanges, cluster.NoSource6))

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

	// The slices name the Service's present ports, and would leave a former one with no endpoint.
	now.Service = &service
	if samePorts {
		if plan := For(now, node); plan.TooLarge == "" {
			return now, plan
		}
	}
	now.Slices = last.Slices
	return now, newPlanner(now, node).expand()
}

// stillAdmitted returns one family's ranges of last that lie within those of now, or else nobody.
func stillAdmitted(last, now []netip.Prefix, nobody netip.Prefix) []netip.Prefix {
	ipv6 := nobody.Addr().Is6()
	limits := sets.New(guardRanges(now, ipv6)...)
	if len(limits) == 0 {
		return ofFamily(last, ipv6)
	}
	admitted := slices.DeleteFunc(ofFamily(last, ipv6), func(prefix netip.Prefix) bool {
		for bits := prefix.Bits(); bits > 0; bits-- {
			if limits.Has(netip.PrefixFrom(prefix.Addr(), bits).Masked()) {
				return false
			}
		}
		return true
	})
	if len(admitted) == 0 {
		return []netip.Prefix{nobody}
	}
	return admitted
}

// Programmed is what the kernel holds of a virtual server.
type Programmed struct {
	RealServers []netip.AddrPort // those that take new connections
	// SourceRanges is empty unless it is guarded.
	SourceRanges []netip.Prefix
}

// FromKernel rebuilds the last good version of a Service that is too large at
// start. Its ports are those that its ClusterIPs have in the kernel.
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
	last := Input{Service: &service}
	seen := sets.New[number]()
	for key, found := range kernel {
		if !slices.Contains(service.ClusterIPs, key.Addr.Addr()) {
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
	slices.SortFunc(service.Ports, func(a, b cluster.ServicePort) int { return int(a.Port) - int(b.Port) })

	// An address that lacks one of the ports is another Service's. The last port stands for the others' ranges.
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
	if newPlanner(last, node).excess() != "" {
		// No good version was like this. The ClusterIPs alone ask for no more than the kernel has.
		service.ExternalIPs = nil
		service.Ingress = nil
	}
	return last
}

// slicesOf returns slices that give a port these real servers.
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
