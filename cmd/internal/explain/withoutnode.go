package explain

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// These addresses only make a plan possible, and are never printed. They are from ranges that no network may use: the
// reserved 240.0.0.0/4 (RFC 1112) and the discard prefix 100::/64 (RFC 6666).
var (
	standInAddrs  = []netip.Addr{netip.MustParseAddr("255.255.254.1"), netip.MustParseAddr("100::1")}
	unassignedIP4 = netip.MustParseAddr("255.255.254.2")
	unassignedIP6 = netip.MustParseAddr("100::2")

	unassignedBalancerIP4 = netip.MustParseAddr("255.255.254.3")
	unassignedBalancerIP6 = netip.MustParseAddr("100::3")

	// MadeUpEndpoints are the ranges for the addresses of pods that do not exist yet.
	MadeUpEndpoints = []netip.Prefix{netip.MustParsePrefix("255.254.0.0/16"), netip.MustParsePrefix("100::1:0/112")}
)

// StandIns says which parts of WithoutNode's input are made up, so that it reports no problem that only they cause.
type StandIns struct {
	// Unknown lists the subjects of weight rules that the endpoints say nothing about, such as their zones.
	Unknown []cluster.Subject
	// NodePorts and LoadBalancerIP are set if the cluster has yet to allocate those. The explanation prints placeholders for them.
	NodePorts, LoadBalancerIP bool
	// IPv4 and IPv6 are the families that the Service asks for. If it asks for neither, its endpoints decide.
	IPv4, IPv6 bool
	// MorePods is set if the Service may have pods that its endpoints do not show.
	MorePods bool
}

// allocate gives a Service the addresses and ports that it has yet to get. It returns the NodePorts that it has made up.
func (s StandIns) allocate(service *cluster.Service, endpointSlices []*cluster.Slice) (nodePorts []uint16) {
	if len(service.ClusterIPs) == 0 {
		onlyIPv6 := anyEndpoint(endpointSlices, isIPv6) && !anyEndpoint(endpointSlices, isIPv4)
		if s.IPv4 || !s.IPv6 && !onlyIPv6 {
			service.ClusterIPs = append(service.ClusterIPs, unassignedIP4)
		}
		if s.IPv6 || !s.IPv4 && onlyIPv6 {
			service.ClusterIPs = append(service.ClusterIPs, unassignedIP6)
		}
	}
	if s.LoadBalancerIP {
		service.Ingress = nil
		for _, clusterIP := range service.ClusterIPs {
			ingress := cluster.Ingress{Addr: unassignedBalancerIP4}
			if clusterIP.Is6() {
				ingress.Addr = unassignedBalancerIP6
			}
			service.Ingress = append(service.Ingress, ingress)
		}
	}
	service.Ports = slices.Clone(service.Ports)
	next := uint16(math.MaxUint16)
	for i := range service.Ports {
		if port := &service.Ports[i]; s.NodePorts && port.NodePort == 0 {
			port.NodePort = next
			nodePorts = append(nodePorts, next)
			next--
		}
	}
	return nodePorts
}

// WithoutNode explains a Service from the Service and its slices alone, as far as that is true of every node with the
// default settings. The result's Unseen says what is left open. The Service may be one that is not applied yet, and so has
// no ClusterIP. selected has the slices of each Service that a weight rule names, as far as they could be read.
func WithoutNode(service *cluster.Service, endpointSlices []*cluster.Slice, selected map[string][]*cluster.Slice, from From, standIns StandIns) output.Explanation {
	// A Local policy gives each node a plan of its own. So plan without it, and put the policy into words.
	planned := *service
	planned.InternalLocal = false
	planned.ExternalLocal = false
	madeUpNodePorts := standIns.allocate(&planned, endpointSlices)
	node := standInNode()
	made := plan.For(plan.Input{Service: &planned, Slices: endpointSlices, Others: cluster.Others{Selected: selected}}, node)
	var unread []string
	var warnings []output.Line
	for _, rule := range service.Balancing.Weights {
		_, isRead := selected[rule.Pattern]
		switch {
		case rule.Subject == cluster.ServiceName && !isRead:
			unread = append(unread, fmt.Sprintf("The endpoints of the Service %s. The shares above ignore the rule %q.", rule.Pattern, rule.Selector()))
		case slices.Contains(standIns.Unknown, rule.Subject):
			unread = append(unread, fmt.Sprintf("Which endpoints the rule %q matches.", rule.Selector()))
		case standIns.MorePods && rule.Subject == cluster.PodName && slices.Contains(made.Problems, plan.MatchesNoEndpoint(rule)):
			warnings = append(warnings, output.Line{Depth: 1, Text: fmt.Sprintf(
				"Warning: the rule %q matches none of the pods below. Check the name in the rule. Check that the Service selects those pods. If their Deployment is in another file, ignore this warning.", rule.Selector())})
		default:
			continue
		}
		made.Problems = slices.DeleteFunc(made.Problems, func(problem string) bool {
			return problem == plan.MatchesNoEndpoint(rule) || problem == plan.LacksZones(rule)
		})
	}

	planned.InternalLocal = service.InternalLocal
	planned.ExternalLocal = service.ExternalLocal
	e := explainer{Input: Input{Service: &planned, Slices: endpointSlices, Node: node, Plan: &made, From: from}, scope: anyNode}
	e.madeUpNodePorts = madeUpNodePorts
	e.sharesUnknown = slices.ContainsFunc(service.Balancing.Weights, func(rule cluster.WeightRule) bool {
		return rule.Relative() || slices.Contains(standIns.Unknown, rule.Subject)
	})
	lines := slices.Insert(e.explain(), 1, warnings...) // after the line that names the Service
	if standIns.LoadBalancerIP {                        // a problem may name that address
		placeholders := strings.NewReplacer("IP "+unassignedBalancerIP4.String(), "IP (IPv4)", "IP "+unassignedBalancerIP6.String(), "IP (IPv6)")
		for i := range lines {
			lines[i].Text = placeholders.Replace(lines[i].Text)
		}
	}
	return output.Explanation{
		Namespace: service.Name.Namespace, Name: service.Name.Name, View: output.NewFreshness(output.SourceCluster, 0),
		Lines: lines, Unseen: append(unread, e.unseen()...),
	}
}

// standInNode returns a node that has no endpoint, a zone without endpoints and no other program, and whose kernel can do everything.
func standInNode() *plan.Node {
	options := plan.Options{
		Name: "(no node)", Scheduler: "rr", IPv6: true,
		DetectLocal: config.DetectLocal{Mode: config.InterfaceNamePrefix, Interface: "pod"},
	}
	return plan.NewNode(options, &cluster.Node{Addrs: standInAddrs, Zone: "(no zone)"}, cluster.Peers{Known: true}, plan.Facts{Local: standInAddrs})
}

// isLocalOnAnyNode reports whether no node is known and a Local traffic policy applies to the frontend.
func (e *explainer) isLocalOnAnyNode(f *plan.Frontend) bool {
	if f.Kind == plan.ClusterIP {
		return e.scope == anyNode && e.Service.InternalLocal
	}
	return e.scope == anyNode && e.Service.ExternalLocal
}

// forwardingOnAnyNode says where a connection goes if the port has a usable endpoint somewhere. Nodes and pods are exempt
// from a Local external policy, unless the internal policy is Local too (see plan.Frontend.SteerTo).
func (e *explainer) forwardingOnAnyNode(f *plan.Frontend, client plan.Client) string {
	if e.isLocalOnAnyNode(f) && (client == plan.FromOutside || e.Service.InternalLocal) {
		return "goes to an endpoint on the node where it arrives. It is dropped if that node has no endpoint, because the traffic policy is Local"
	}
	return "goes to an endpoint"
}

func (e *explainer) unseen() []string {
	if len(e.Plan.Frontends) == 0 {
		return nil
	}
	unseen := []string{
		"The proxies' settings and kernels. The explanation assumes the default settings, and kernels that support all of the Service's features.",
		"Whether each node has programmed the Service, and whether another Service or program already uses the same address and port.",
		"The traffic: rejected packets, ejected endpoints, and pods that answer with a reset (a sign of a wrong targetPort).",
	}
	hinted := anyEndpoint(e.Slices, func(endpoint cluster.Endpoint) bool { return endpoint.Hints != nil })
	if hinted || slices.ContainsFunc(e.Service.Balancing.Weights, cluster.WeightRule.Relative) {
		unseen = append(unseen, "The client's node and zone. Topology hints and the rules same-node and same-zone change the shares from node to node.")
	}
	return unseen
}

func anyEndpoint(endpointSlices []*cluster.Slice, match func(cluster.Endpoint) bool) bool {
	return slices.ContainsFunc(endpointSlices, func(slice *cluster.Slice) bool { return slices.ContainsFunc(slice.Endpoints, match) })
}

func isIPv4(endpoint cluster.Endpoint) bool { return endpoint.Addr.Is4() }
func isIPv6(endpoint cluster.Endpoint) bool { return endpoint.Addr.Is6() }
