// Package plan holds every Kubernetes rule of the proxy: it turns one Service,
// its EndpointSlices and this node into frontends.
//
// It takes values and returns values. It has no callback, I/O or clock, and a plan never looks at a second Service.
package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Plan is what one Service needs on this node. It is not modified once made.
type Plan struct {
	// Frontends have distinct keys.
	Frontends []Frontend
	// Schedulers are those, other than the configured one, that it takes the kernel to have.
	Schedulers ipvs.SchedulerSet

	// HealthCheckPort, unless 0, must tell load balancers how many of
	// LocalEndpoints, the ready addresses on this node, the kernel forwards to.
	HealthCheckPort uint16
	LocalEndpoints  []netip.Addr
	// HealthCheck4 and HealthCheck6 say in which families that port is to be open.
	HealthCheck4, HealthCheck6 bool

	// NoLocal4 and NoLocal6 count the ports whose connections a Local policy drops.
	NoLocal4, NoLocal6 NoLocalEndpoints

	// SharedPorts includes those that are left to a daemon. The plan depends on no other port of Node.Daemons.
	SharedPorts []SharedPort

	// Ejected has, for each ejected address, one of the endpoints that it stands for.
	Ejected map[netip.Addr]*Endpoint

	// Tunnels says in which families a frontend sends or takes packets by tunnel.
	Tunnels PerFamily[bool]
	// NotDirect says why this node forwards in the ordinary way what is to be direct.
	NotDirect []string

	// Problems describes the values that were left out because they are not valid, or have no effect.
	Problems []string
	// Unguarded describes the load-balancer IP, if any, that the source ranges leave open for lack of a range of its family.
	Unguarded []string
	// IdleRules describes the rules of its weights that match nothing on this node, which is no mistake.
	IdleRules []string
	// Reserved describes the first few frontends that were left out because their port is another program's.
	Reserved []string
	// TooLarge, if set, says which limit the Service is past.
	TooLarge string
}

// NoLocalEndpoints counts the Service ports whose Local policy leaves them with
// no endpoint on this node, although they have some elsewhere.
type NoLocalEndpoints struct{ Internal, External int }

// Input is all that is known of one Service.
type Input struct {
	Service *cluster.Service
	Slices  []*cluster.Slice
	// Bound holds those of its addresses that are on kube-ipvs0. Until the node's
	// peers are known, no other external address is bound. After that it is not read.
	Bound map[netip.Addr]bool
	// Ejections count only if the Service has outlier detection.
	Ejections Ejections
}

// For plans a Service. A nil or skipped Service needs nothing, and one that is too large gets nothing.
func For(in Input, node *Node) Plan {
	if in.Service == nil || in.Service.Skip != 0 {
		return Plan{}
	}
	p := newPlanner(in, node)
	if excess := p.excess(); excess != "" {
		return Plan{TooLarge: excess}
	}
	return p.expand()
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
	service   *cluster.Service
	slices    []*cluster.Slice
	bound     map[netip.Addr]bool
	ejections Ejections
	node      *Node
	// slicePorts has, for each port's name, the slices that give it a number.
	slicePorts map[portName][]slicePort
	endpoints  familyCount // of all slices

	settings ipvs.Settings
	// rules is nil unless the Service's weights and slow start apply.
	rules *ruleMatches

	// direct plans the endpoints and settings of direct frontends, into the same plan.
	direct *planner

	plan *Plan
	keys sets.Set[ipvs.Key] // of plan.Frontends
}

type portName struct {
	name     string
	protocol ipvs.Protocol
}

type slicePort struct {
	slice     *cluster.Slice
	number    uint16
	endpoints familyCount
}

type familyCount struct{ ipv4, ipv6 int }

func (c familyCount) of(ipv6 bool) int {
	if ipv6 {
		return c.ipv6
	}
	return c.ipv4
}

func newPlanner(in Input, node *Node) *planner {
	p := &planner{service: in.Service, slices: in.Slices, bound: in.Bound, node: node, slicePorts: map[portName][]slicePort{}, plan: &Plan{}}
	if in.Service.Balancing.DetectsOutliers(node.OutlierDetection) {
		p.ejections = in.Ejections
	}
	for _, slice := range in.Slices {
		ipv6 := count(slice.Endpoints, func(e cluster.Endpoint) bool { return e.Addr.Is6() })
		endpoints := familyCount{len(slice.Endpoints) - ipv6, ipv6}
		p.endpoints = familyCount{p.endpoints.ipv4 + endpoints.ipv4, p.endpoints.ipv6 + endpoints.ipv6}
		for _, port := range slice.Ports {
			name := portName{port.Name, port.Protocol}
			if have := p.slicePorts[name]; len(have) == 0 || have[len(have)-1].slice != slice {
				p.slicePorts[name] = append(have, slicePort{slice, port.Port, endpoints})
			}
		}
	}
	return p
}

func (p *planner) expand() Plan {
	p.plan.Problems = slices.Clone(p.service.Problems)
	for _, slice := range p.slices {
		p.plan.Problems = append(p.plan.Problems, slice.Problems...)
	}
	if text := unguardedFamily(p.service); text != "" {
		p.plan.Unguarded = []string{text}
	}
	p.chooseSettings(p.node.Scheduler)
	p.checkRules()
	for _, clusterIP := range p.service.ClusterIPs {
		if p.node.proxies(clusterIP) {
			p.addFamily(clusterIP)
		}
	}
	p.plan.Frontends = slices.Clip(p.plan.Frontends)
	return *p.plan
}

// problem notes a problem once, however many ports have it.
func (p *planner) problem(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.plan.Problems, text) {
		p.plan.Problems = append(p.plan.Problems, text)
	}
}

// addFamily plans the IP family of one ClusterIP.
func (p *planner) addFamily(clusterIP netip.Addr) {
	ipv6 := clusterIP.Is6()
	addrs := p.addresses(clusterIP)
	for i := range p.service.Ports {
		port := &p.service.Ports[i]
		first := len(p.plan.Frontends)
		p.addFrontends(&addrs, port, p.choose(ipv6, port))
		p.countDropped(ipv6, p.plan.Frontends[first:])
	}
	if port := p.service.HealthCheckPort; port != 0 && p.service.ExternalLocal {
		p.plan.HealthCheckPort = port
		p.plan.LocalEndpoints = append(p.plan.LocalEndpoints, p.readyLocalAddresses(ipv6)...)
		p.plan.HealthCheck4 = p.plan.HealthCheck4 || !ipv6
		p.plan.HealthCheck6 = p.plan.HealthCheck6 || ipv6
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

func (p *planner) readyLocalAddresses(ipv6 bool) []netip.Addr {
	var ready []netip.Addr
	for _, slice := range p.slices {
		for i := range slice.Endpoints {
			if endpoint := &slice.Endpoints[i]; endpoint.Ready && endpoint.Addr.Is6() == ipv6 && p.isLocal(endpoint) {
				ready = append(ready, endpoint.Addr)
			}
		}
	}
	slices.SortFunc(ready, netip.Addr.Compare)
	return slices.Compact(ready)
}

func (p *planner) isLocal(endpoint *cluster.Endpoint) bool { return endpoint.Node == p.node.Name }
