package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// This file explains a plan to people, for the diagnostic dump. Nothing here decides what is written to the kernel.

// Omissions returns one sentence for each thing that the Service asks for and its plan leaves out. It does not repeat what
// the Plan itself reports, such as Plan.Problems and Plan.Reserved.
func Omissions(service *cluster.Service, node *Node) []string {
	switch service.Skip {
	case cluster.SkipHeadless:
		return []string{"It is headless: DNS gives its clients the endpoints' own addresses."}
	case cluster.SkipExternalName:
		return []string{"Its type is ExternalName: DNS gives its clients another name."}
	case cluster.SkipOtherProxy:
		return []string{"Its label service.kubernetes.io/service-proxy-name assigns it to another proxy."}
	}

	var all []string
	omit := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	if len(service.Ports) == 0 && len(service.Balancing.PortRanges) == 0 {
		omit("It has no usable port.")
	}
	for _, clusterIP := range service.ClusterIPs {
		sameFamily := func(addr netip.Addr) bool { return addr.Is6() == clusterIP.Is6() }
		if node.isLocal(clusterIP) {
			omit("Its ClusterIP %s is not programmed: another device of this node has that address, so the program that listens there gets its traffic.", clusterIP)
		}
		switch {
		case !node.proxies(clusterIP):
			omit("Its IPv6 addresses are not programmed: this node cannot proxy IPv6.")
		case hasNodePort(service) && !slices.ContainsFunc(node.NodePortAddrs, sameFamily) && (!node.LocalhostNodePorts || clusterIP.Is6()):
			omit("Its NodePorts are not programmed for %s: nodePortAddresses allows no address of this node in that IP family.", family(clusterIP))
		}
	}
	if service.ExternalLocal && slices.ContainsFunc(service.ClusterIPs, func(addr netip.Addr) bool { return !node.KnowsPods(addr.Is6()) }) {
		omit("If this node has no endpoint, outside clients are sent to other nodes in spite of the Local policy: pods cannot be told from outside clients until clusterCIDR is set.")
	}
	if service.Balancing.Direct && !service.AsksForDirect() {
		omit("Direct forwarding has no effect until the Service has a load-balancer or external IP.")
	}
	if service.AsksForDirect() && slices.ContainsFunc(service.Balancing.Weights, cluster.WeightRule.Relative) {
		omit("Its rules for same-node and same-zone do not apply to direct connections: all nodes must pick the same endpoint for such a connection.")
	}
	external := slices.Clone(service.ExternalIPs)
	for _, ingress := range service.Ingress {
		if ingress.Proxied {
			omit("%s is not programmed: with ipMode Proxy, connections must go through the load balancer.", ingress.Addr)
		} else {
			external = append(external, ingress.Addr)
		}
	}
	for _, addr := range external {
		if !service.HasFamily(addr.Is6()) {
			omit("%s is not programmed: the Service has no %s ClusterIP.", addr, family(addr))
		}
	}
	return all
}

func family(addr netip.Addr) string {
	if addr.Is6() {
		return "IPv6"
	}
	return "IPv4"
}

// Unmatched lists the endpoints, in the frontend's IP family, that the frontend cannot use because their slices do not
// have its port.
func (f *Frontend) Unmatched(endpointSlices []*cluster.Slice) Endpoints {
	seen := sets.New[netip.Addr]()
	for _, e := range f.Endpoints {
		seen.Insert(e.Addr.Addr())
	}
	var unmatched Endpoints
	for _, slice := range endpointSlices {
		for i := range slice.Endpoints {
			if origin := &slice.Endpoints[i]; origin.Addr.Is6() == f.Key.Addr.Addr().Is6() && !seen.Has(origin.Addr) {
				seen.Insert(origin.Addr)
				unmatched = append(unmatched, Endpoint{Addr: netip.AddrPortFrom(origin.Addr, 0), Origin: origin, Reason: NoPort})
			}
		}
	}
	slices.SortFunc(unmatched, func(a, b Endpoint) int { return a.Addr.Compare(b.Addr) })
	return unmatched
}

// Why says why the endpoint does or does not get new connections. The text lacks its subject, as in "is ready".
func (e *Endpoint) Why() string {
	if e.Reason == Ejected {
		return e.Ejection.String()
	}
	return e.Reason.String()
}

func (r Reason) String() string {
	return [...]string{
		Ready:       "is ready",
		LastResort:  "is terminating, but still serves, and no other endpoint is ready",
		AllZero:     "has weight 0 under the Service's rules, but is used because all usable endpoints have weight 0",
		NotReady:    "is not ready",
		Terminating: "is terminating",
		OtherZone:   "has hints for other zones, not for this node's zone",
		OtherNode:   "has hints for other nodes",
		NotLocal:    "is not on this node, and the traffic policy is Local",
		ZeroWeight:  "has weight 0 under the Service's rules",
		Ejected:     "is ejected",
		InOtherPool: "gets its new connections through another virtual server",
		NoPort:      "does not have this port; check the Service's targetPort, or the ports of the EndpointSlice",
	}[r]
}

// Client is where a connection comes from.
type Client uint8

// The clients. FromPod means a pod on this node.
const (
	FromPod Client = iota
	FromNode
	FromOutside
)

// Path is what becomes of a client's new connection to a frontend.
type Path struct {
	// PassesBy is set if this node does not handle the connection, because the address is another host's, or is 127.0.0.1
	// and the client is not this node. The other fields are then empty.
	PassesBy bool
	// Guarded is set if the client must be in the source ranges to get further. Barred is set if the client is known to
	// be outside them.
	Guarded, Barred bool
	// Unexposed is set if the client is dropped because the Service's node selector leaves this node out.
	Unexposed bool
	// Via is the frontend whose verdict and endpoints apply: the frontend that the client asked for, or the frontend to
	// which DNAT redirects the connection (Frontend.SteerTo).
	Via         *Frontend
	Masqueraded bool
	// Direct is set if the connection is tunnelled when its endpoint is on another node.
	Direct bool
}

// Path works out what the packet rules do with a new connection to the frontend f from one kind of client.
func (p *Plan) Path(f *Frontend, from Client, node *Node) Path {
	pods := node.Pods()
	ipv6 := f.Key.Addr.Addr().Is6()
	tellsPods := pods.Interface != "" || len(ofFamily(pods.CIDRs, ipv6)) > 0
	if from == FromPod && !node.KnowsPods(ipv6) {
		from = FromOutside
	}
	steered := from != FromOutside && f.SteerTo.IsValid()
	if from != FromNode && (f.Placement == Elsewhere && !steered || f.Key.Addr.Addr() == localhost) {
		return Path{PassesBy: true}
	}

	path := Path{Via: f, Unexposed: f.Unexposed && from == FromOutside}
	if steered {
		clusterIP := ipvs.Key{Addr: f.SteerTo, Protocol: f.Key.Protocol}
		path.Via = &p.Frontends[slices.IndexFunc(p.Frontends, func(other Frontend) bool { return other.Key == clusterIP })]
	}
	if f.Guarded() && from == FromNode {
		// The node connects to a local address from that same address.
		path.Barred = !f.AdmitsNode && (f.Placement == Elsewhere || f.NodeSource.IsValid() || !anyContains(f.SourceRanges, f.Key.Addr.Addr()))
	} else {
		path.Guarded = f.Guarded()
	}
	switch {
	case from == FromNode:
		path.Masqueraded = true
	case f.Kind == ClusterIP:
		path.Masqueraded = node.MasqueradeAll || tellsPods && from == FromOutside
	default:
		path.Masqueraded = !f.KeepsSource()
		path.Direct = f.Direct && !steered
	}
	return path
}

// TotalWeight returns the sum of the endpoints' weights.
func (e Endpoints) TotalWeight() (total uint64) {
	for i := range e {
		total += uint64(e[i].Weight)
	}
	return total
}
