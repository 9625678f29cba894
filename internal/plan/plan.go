// Package plan holds every Kubernetes rule of the proxy: it turns one Service,
// its EndpointSlices and this node into the kernel objects that they need.
//
// It does no I/O and reads no clock, and it never looks at a second Service.
package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/kubeset"
	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Plan is what one Service needs on this node. It is not modified once made.
type Plan struct {
	// Frontends have distinct keys.
	Frontends []Frontend
	// Members are the set entries that belong to no one frontend.
	Members []kubeset.Member

	// HealthCheckPort, unless 0, must report LocalEndpoints to load balancers.
	HealthCheckPort uint16
	LocalEndpoints  int

	// NoLocal4 and NoLocal6 count the ports whose connections a Local policy drops.
	NoLocal4, NoLocal6 observe.NoLocalEndpoints

	// Problems describes the values that were left out because they are not valid.
	Problems []string
}

// For plans a Service. A nil or skipped Service needs nothing.
func For(service *cluster.Service, endpointSlices []*cluster.Slice, node *Node) Plan {
	if service == nil || service.Skip != 0 {
		return Plan{}
	}
	p := planner{service: service, slices: endpointSlices, node: node}
	p.plan.Problems = slices.Clone(service.Problems)
	for _, slice := range endpointSlices {
		p.plan.Problems = append(p.plan.Problems, slice.Problems...)
	}
	p.settle()
	for _, clusterIP := range service.ClusterIPs {
		if node.proxies(clusterIP) {
			p.addFamily(clusterIP)
		}
	}
	p.plan.Frontends = slices.Clip(p.plan.Frontends)
	return p.plan
}

// Urgent reports whether the node's other pods wait for this Service as they start.
func Urgent(service *cluster.Service) bool {
	if service.Name == (cluster.Name{Namespace: "default", Name: "kubernetes"}) {
		return true
	}
	return service.Name.Namespace == "kube-system" &&
		slices.ContainsFunc(service.Ports, func(port cluster.ServicePort) bool { return port.Port == 53 })
}

// planner holds the inputs and the result of one call to For.
type planner struct {
	service *cluster.Service
	slices  []*cluster.Slice
	node    *Node

	settings ipvs.Settings
	// ruleWeights is nil unless the Service's weights and slow start apply.
	ruleWeights map[*cluster.Endpoint]uint32

	plan Plan
	keys map[ipvs.Key]struct{} // of plan.Frontends
}

func (p *planner) problem(format string, args ...any) {
	p.plan.Problems = append(p.plan.Problems, fmt.Sprintf(format, args...))
}

// addFamily plans the IP family of one ClusterIP.
func (p *planner) addFamily(clusterIP netip.Addr) {
	ipv6 := clusterIP.Is6()
	for i := range p.service.Ports {
		port := &p.service.Ports[i]
		choice := p.choose(ipv6, port)
		first := len(p.plan.Frontends)
		p.addFrontends(clusterIP, port, choice)
		p.countDropped(ipv6, p.plan.Frontends[first:])
		p.addHairpins(port.Protocol, choice)
	}
	if port := p.service.HealthCheckPort; port != 0 && p.service.ExternalLocal {
		p.plan.HealthCheckPort = port
		// A dual-stack pod has an address in each family, and is still one endpoint.
		p.plan.LocalEndpoints = max(p.plan.LocalEndpoints, p.readyLocalAddresses(ipv6))
		p.plan.Members = append(p.plan.Members, kubeset.Member{
			Set:   kubeset.ID{Kind: kubeset.HealthCheck, IPv6: ipv6},
			Entry: ipset.Entry{Port: port},
		})
	}
}

// countDropped counts one Service port, given its frontends.
func (p *planner) countDropped(ipv6 bool, frontends []Frontend) {
	counts := &p.plan.NoLocal4
	if ipv6 {
		counts = &p.plan.NoLocal6
	}
	if slices.ContainsFunc(frontends, func(f Frontend) bool { return f.Verdict == Drop && f.Kind == ClusterIP }) {
		counts.Internal++
	}
	if slices.ContainsFunc(frontends, func(f Frontend) bool { return f.Verdict == Drop && f.Kind != ClusterIP }) {
		counts.External++
	}
}

// addHairpins lists the endpoints on this node, which are masqueraded when they reach themselves.
func (p *planner) addHairpins(protocol ipvs.Protocol, c choice) {
	for _, endpoint := range c.cluster {
		if endpoint.Serving() && p.isLocal(endpoint.Origin) {
			key := ipvs.Key{Addr: endpoint.Addr, Protocol: protocol}
			p.plan.Members = append(p.plan.Members, memberWithSource(kubeset.Hairpin, key, hostPrefix(key.Addr.Addr())))
		}
	}
}

func (p *planner) readyLocalAddresses(ipv6 bool) int {
	ready := map[netip.Addr]struct{}{}
	for _, slice := range p.slices {
		for i := range slice.Endpoints {
			if endpoint := &slice.Endpoints[i]; endpoint.Ready && endpoint.Addr.Is6() == ipv6 && p.isLocal(endpoint) {
				ready[endpoint.Addr] = struct{}{}
			}
		}
	}
	return len(ready)
}

func (p *planner) isLocal(endpoint *cluster.Endpoint) bool { return endpoint.Node == p.node.Name }
