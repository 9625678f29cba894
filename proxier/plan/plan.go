// Package plan holds every Kubernetes rule of the proxy: it turns one Service, its EndpointSlices and this node into
// frontends. A frontend is one address, port and protocol of the Service.
//
// It takes values and returns values. It has no callback, I/O or clock. Of other Services, a plan knows only what cluster.Others holds.
package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Plan is everything that one Service needs on this node: the frontends to program, the health check to serve, and the
// problems to report. For makes it. The zero Plan needs nothing.
//
// A Plan is not modified once it is made. Its frontends share lists of endpoints with each other and point into the
// Input, so callers must not modify anything that they reach through it.
type Plan struct {
	// Frontends has one element for each address, port and protocol to program. No two have the same Key.
	Frontends []Frontend
	// Pools has the virtual servers that match a packet's mark, for port ranges and for shares (pools.go).
	Pools []Frontend
	// Schedulers lists the IPVS schedulers, other than the configured default, whose presence in the kernel decides
	// this plan.
	Schedulers ipvs.SchedulerSet

	// HealthCheckPort is the Service's healthCheckNodePort, or 0 if no health check is served. LocalEndpoints holds the
	// addresses of the ready endpoints on this node. The health check tells load balancers how many of those addresses
	// the kernel forwards to. It is empty on a node that the Service's node selector leaves out, so the check fails there.
	HealthCheckPort uint16
	LocalEndpoints  []netip.Addr
	// HealthCheck4 and HealthCheck6 say in which IP families HealthCheckPort must be open.
	HealthCheck4, HealthCheck6 bool

	// NoLocal4 and NoLocal6 count the ports whose connections a Local policy drops.
	NoLocal4, NoLocal6 NoLocalEndpoints

	// SharedPorts lists the ports that the Service wants on a node's address, even where a daemon (a program on the node)
	// already listens on the port. Only a change of Node.Daemons on one of these ports can change the plan.
	SharedPorts []SharedPort
	// SharedRanges is the same for port ranges.
	SharedRanges []cluster.PortRange

	// Ejected holds, by address, the endpoints that get no new connections because outlier detection found that they do not
	// answer. If several ports use the address, any one of their endpoints is given.
	Ejected map[netip.Addr]*Endpoint

	// Tunnels says in which IP families a frontend sends or receives packets by tunnel.
	Tunnels PerFamily[bool]
	// NotDirect lists the reasons why this node forwards in the ordinary way although the Service asks for direct
	// server return.
	NotDirect []string

	// Problems describes the values that were left out because they are not valid, or have no effect.
	Problems []string
	// Unguarded has a warning if a load-balancer IP is open to every client because loadBalancerSourceRanges has ranges
	// only for the other IP family.
	Unguarded []string
	// IdleRules describes the same-node and same-zone weight rules that match no endpoint as seen from this node. Such
	// a rule is not a mistake.
	IdleRules []string
	// Reserved describes the first few frontends that were left out because another program has their port.
	Reserved []string
	// TooLarge, if set, says which size limit the Service exceeds. For then leaves all other fields empty.
	TooLarge string
}

// NoLocalEndpoints counts the Service ports whose Local policy leaves them with
// no endpoint on this node, although they have some elsewhere.
type NoLocalEndpoints struct{ Internal, External int }

// Input is all that is known of one Service.
type Input struct {
	Service *cluster.Service
	Slices  []*cluster.Slice
	// Bound holds the Service's addresses that are already on kube-ipvs0. Until the other nodes' addresses are known,
	// the plan binds no further external address, since it could be a node's. Once they are known, Bound is not read.
	Bound map[netip.Addr]bool
	// Ejections lists the endpoints that do not answer. It is ignored unless the Service has outlier detection.
	Ejections Ejections
	// Others is what the plan must know of other Services.
	Others cluster.Others
	// FormerPools lists the Service's pools that the kernel has. The plan keeps them until they have drained.
	FormerPools []PoolRecord
	// TakenMarks lists the keys that no pool may have, because they are another Service's or a neighbour's.
	TakenMarks []ipvs.Key
}

// For works out what one Service needs on this node, from the Service's objects (in) and the facts about the node.
//
// It returns the zero Plan if the Service is nil or is not proxied, such as a headless one. If the Service exceeds a
// size limit, only Plan.TooLarge is set. For never fails: an invalid value is left out and described in Plan.Problems.
//
// For modifies neither argument, and equal arguments give equal plans. Two plans can
// want the same virtual server. Claim.Beats settles that.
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

// Urgent reports whether pods need this Service as they start. That is true of the API server's Service and of the
// cluster's DNS.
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
	others    cluster.Others
	node      *Node
	// slicePorts maps a port's name and protocol to the slices that have such a port, each with its port number.
	slicePorts map[portName][]slicePort
	endpoints  familyCount // the number of endpoints in all slices

	settings ipvs.Settings
	// rules is nil unless the Service's weights and slow start apply.
	rules *ruleMatches

	// direct is a second planner, for the endpoints and settings of frontends that use direct server return. It writes to
	// the same Plan, and is nil until it is needed.
	direct *planner
	// forDirect is set in that second planner.
	forDirect bool

	formerPools []PoolRecord
	takenMarks  []ipvs.Key
	pools       map[ipvs.Key]*Pool // the pools of the plan; nil unless mayHavePools is true

	plan *Plan
	keys sets.Set[ipvs.Key] // the keys that addKey has seen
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
	p.others = in.Others
	p.formerPools = in.FormerPools
	p.takenMarks = in.TakenMarks
	if p.mayHavePools() {
		p.pools = map[ipvs.Key]*Pool{}
	}
	ranges := rangePorts(in.Service)
	if p.mayHaveLostRanges() {
		ranges = []cluster.ServicePort{lostRanges}
	}
	if in.Service.Balancing.DetectsOutliers(node.OutlierDetection) {
		p.ejections = in.Ejections
	}
	for _, slice := range in.Slices {
		ipv6 := count(slice.Endpoints, func(e cluster.Endpoint) bool { return e.Addr.Is6() })
		endpoints := familyCount{len(slice.Endpoints) - ipv6, ipv6}
		p.endpoints = familyCount{p.endpoints.ipv4 + endpoints.ipv4, p.endpoints.ipv6 + endpoints.ipv6}
		for _, port := range ranges {
			name := portName{port.Name, port.Protocol}
			p.slicePorts[name] = append(p.slicePorts[name], slicePort{slice, 0, endpoints})
		}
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
	p.checkPerPacket()
	p.checkExposure()
	for _, clusterIP := range p.service.ClusterIPs {
		if p.node.proxies(clusterIP) {
			p.addFamily(clusterIP)
		}
	}
	p.plan.Frontends = slices.Clip(p.plan.Frontends)
	return *p.plan
}

// problem adds a message to Plan.Problems, unless the same message is already there.
func (p *planner) problem(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.plan.Problems, text) {
		p.plan.Problems = append(p.plan.Problems, text)
	}
}

// addFamily plans all the Service's ports, and its health check, in the IP family of clusterIP.
func (p *planner) addFamily(clusterIP netip.Addr) {
	ipv6 := clusterIP.Is6()
	addrs := p.addresses(clusterIP)
	firstOfFamily := len(p.plan.Frontends)
	var c choice
	for _, ports := range [...][]cluster.ServicePort{p.service.Ports, rangePorts(p.service)} {
		for i := range ports {
			port := &ports[i]
			first := len(p.plan.Frontends)
			c = p.choose(ipv6, port)
			p.addFrontends(&addrs, port, c)
			p.countDropped(ipv6, p.plan.Frontends[first:])
			p.applyOffload(p.plan.Frontends[first:])
			p.addPoolsOfPort(clusterIP, port, c, p.plan.Frontends[first:])
		}
	}
	if p.sharesOnePool() {
		p.useOnePool(clusterIP, c, p.plan.Frontends[firstOfFamily:]) // the port ranges were planned last
	} else if p.mayHaveLostRanges() {
		p.retirePools(clusterIP, &lostRanges, p.choose(ipv6, &lostRanges).cluster, p.plan.Frontends[firstOfFamily:])
	}
	if port := p.service.HealthCheckPort; port != 0 && p.service.ExternalLocal {
		p.plan.HealthCheckPort = port
		if p.node.exposes(p.service) {
			p.plan.LocalEndpoints = append(p.plan.LocalEndpoints, p.readyLocalAddresses(ipv6)...)
		}
		p.plan.HealthCheck4 = p.plan.HealthCheck4 || !ipv6
		p.plan.HealthCheck6 = p.plan.HealthCheck6 || ipv6
	}
}

// countDropped adds one Service port to Plan.NoLocal4 or Plan.NoLocal6 if any of the port's frontends drops connections. A
// ClusterIP counts as Internal and any other kind as External, so a port can count in both.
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
