// Package explain puts into words what happens to a connection to one Service. It decides nothing itself: package plan
// has done that. ipvsctl-dump explains a Service on its node with Explain, and kubectl-ipvs explains a Service that it
// cannot ask a node about with WithoutNode.
//
// The package reads no kernel and no cluster, and builds for every operating system.
package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Input is what one node knows of one Service. The first four fields are needed, and the rest may be empty.
type Input struct {
	Service *cluster.Service
	Slices  []*cluster.Slice
	Node    *plan.Node
	// Plan is the result of plan.For for the three fields above.
	Plan *plan.Plan

	From From
	View output.Freshness

	// LostTo names the winner of each frontend (one address and port of the Service) that another Service has won.
	LostTo map[ipvs.Key]cluster.Name
	// Ejections and Suspects are the endpoints that outlier detection has found to leave connections unanswered.
	Ejections   plan.Ejections
	Suspects    plan.Suspects
	FailedWrite *output.FailedWrite
	// Period tells since when an endpoint warms up, drains or is ejected, as in "has been draining since ...". It returns ""
	// for any other endpoint.
	Period func(*plan.Frontend, netip.AddrPort) string

	// RealServers holds what the kernel has for each frontend, with IPVS's counters.
	RealServers map[ipvs.Key][]ipvs.RealServer
	// Rejections are the recent rejections on this node. Those of other Services are ignored.
	Rejections []output.Rejection
}

// Explain explains a Service on one node.
func Explain(in Input) output.Explanation {
	in.Rejections = slices.DeleteFunc(slices.Clone(in.Rejections), func(r output.Rejection) bool {
		return in.Service.Name != cluster.Name{Namespace: r.Namespace, Name: r.Name}
	})
	general := explainer{Input: in, scope: likeNodes}
	detailed := explainer{Input: in, scope: thisNode}
	return output.Explanation{
		Namespace: in.Service.Name.Namespace, Name: in.Service.Name.Name, Node: in.Node.Name, View: in.View,
		Lines: general.explain(), NodeLines: detailed.explain(), Findings: general.findings(), Rejections: in.Rejections,
	}
}

// scope says for which nodes a text must be true.
type scope uint8

const (
	thisNode  scope = iota // the text has the node's name and addresses, and times and traffic
	likeNodes              // the text is the same on every node that treats the Service alike
	anyNode                // no node is known, and Input.Node is a stand-in
)

// explainer writes the lines about one Service, for one scope.
type explainer struct {
	Input
	scope scope
	pools map[ipvs.Key][]plan.PoolUse // the result of Plan.PoolsByFrontend
	lines []output.Line

	// Only WithoutNode sets these two. sharesUnknown is set if the weight rules depend on a node or zone that is not known.
	madeUpNodePorts []uint16
	sharesUnknown   bool
}

func (e *explainer) say(depth int, sentence string) {
	e.lines = append(e.lines, output.Line{Depth: depth, Text: sentence})
}

func (e *explainer) explain() []output.Line {
	e.pools = e.Plan.PoolsByFrontend()
	var where string
	if e.scope == thisNode {
		where = " on node " + e.Node.Name
	}
	switch {
	case e.Plan.TooLarge != "":
		e.say(0, fmt.Sprintf("Service %s is refused%s: %s.", e.Service.Name, where, e.Plan.TooLarge))
		return e.lines
	case len(e.Plan.Frontends) == 0:
		e.say(0, fmt.Sprintf("Service %s is not programmed%s.", e.Service.Name, where))
	default:
		e.say(0, fmt.Sprintf("Service %s%s:", e.Service.Name, where))
	}
	e.explainProblems()
	shared := e.sharedSettings()
	for _, sentence := range shared {
		e.say(1, sentence)
	}
	e.explainOutliersAndDrains()
	e.explainNodeSelector()
	e.explainFrontends(shared)
	if e.scope == thisNode {
		e.explainRejections()
	}
	return e.lines
}

func (e *explainer) explainProblems() {
	for _, sentence := range plan.Omissions(e.Service, e.Node) {
		e.say(1, sentence)
	}
	for _, problem := range slices.Concat(e.Plan.Problems, e.Plan.Unguarded, e.reserved(), e.Plan.NotDirect) {
		e.say(1, "Problem: "+problem+".")
	}
	switch failed := e.FailedWrite; {
	case failed == nil:
	case e.scope == thisNode:
		e.say(1, "A write to the kernel "+Failure(*failed))
	case failed.Pending:
		e.say(1, "A write to the kernel failed, and the proxy is still retrying: "+failed.Error+".")
	}
	if e.scope != anyNode {
		for _, idle := range e.Plan.IdleRules {
			e.say(1, "Note: "+idle+".")
		}
	}
}

// reserved returns Plan.Reserved. Unless the text is for this node alone, nodeAddress replaces the node's own addresses.
func (e *explainer) reserved() []string {
	texts := slices.Clone(e.Plan.Reserved)
	if e.scope == thisNode {
		return texts
	}
	for i := range texts {
		for _, addr := range e.Node.NodePortAddrs {
			beforePort := strings.TrimSuffix(netip.AddrPortFrom(addr, 0).String(), "0")
			texts[i] = strings.ReplaceAll(texts[i], " "+beforePort, " "+nodeAddress(addr)+":")
		}
	}
	return texts
}

// explainFrontends writes a paragraph for each frontend, in the order in which a packet meets things: source ranges,
// forwarding, the scheduler and the endpoints. It leaves out the settings that all frontends share.
func (e *explainer) explainFrontends(shared []string) {
	frontends := e.reachable()
	alike := groupByEndpoints(frontends, e.LostTo)
	type paragraph struct {
		name   string
		winner cluster.Name
	}
	told := map[paragraph]bool{}
	for _, f := range frontends {
		winner, lost := e.LostTo[f.Key]
		if told[paragraph{e.name(f), winner}] { // in general words, a NodePort has one name on all the node's addresses
			continue
		}
		told[paragraph{e.name(f), winner}] = true
		e.say(0, "")
		e.say(0, fmt.Sprintf("%s, the %s for %s:", e.name(f), kindWords[f.Kind], portName(f.Port)))
		if lost {
			e.say(1, fmt.Sprintf("This address and port are not programmed for this Service: the Service %s already uses them.", winner))
			continue
		}
		e.explainRanges(f)
		e.explainPaths(f)
		e.explainPing(f)
		for _, sentence := range e.settings(f) {
			if !slices.Contains(shared, sentence) {
				e.say(1, sentence)
			}
		}
		if first := alike[f][0]; first != f && e.isLocalOnAnyNode(first) == e.isLocalOnAnyNode(f) {
			e.say(1, fmt.Sprintf("The endpoints are the same as for %s.", e.name(first)))
		} else {
			e.explainEndpoints(f, alike[f])
		}
	}
}

// reachable returns the frontends to explain. A client with a known address reaches only those of its own IP family.
func (e *explainer) reachable() (frontends []*plan.Frontend) {
	for i := range e.Plan.Frontends {
		if f := &e.Plan.Frontends[i]; !e.From.Addr.IsValid() || e.From.Addr.Is6() == f.Key.Addr.Addr().Is6() {
			frontends = append(frontends, f)
		}
	}
	if len(frontends) == 0 && len(e.Plan.Frontends) > 0 {
		e.say(1, fmt.Sprintf("The Service has no address in the IP family of %s.", e.From.Addr))
	}
	return frontends
}

// name names a frontend. In general words, a placeholder stands for the address of a NodePort.
func (e *explainer) name(f *plan.Frontend) string {
	addr := f.Key.Addr.Addr()
	switch {
	case addr == unassignedIP4 || addr == unassignedIP6:
		return fmt.Sprintf("%s CLUSTER-IP:%s", f.Key.Protocol, portsOf(f))
	case addr == unassignedBalancerIP4 || addr == unassignedBalancerIP6:
		return fmt.Sprintf("%s LOAD-BALANCER-IP:%s", f.Key.Protocol, portsOf(f))
	case f.Kind == plan.NodePort && slices.Contains(e.madeUpNodePorts, f.Key.Addr.Port()):
		return fmt.Sprintf("%s %s:NODE-PORT", f.Key.Protocol, nodeAddress(addr))
	case e.scope != thisNode && f.Kind == plan.NodePort && !addr.IsLoopback():
		return fmt.Sprintf("%s %s:%d", f.Key.Protocol, nodeAddress(addr), f.Key.Addr.Port())
	default:
		return strings.TrimSuffix(f.Key.String(), fmt.Sprint(f.Key.Addr.Port())) + portsOf(f)
	}
}

// nodeAddress is the placeholder for an address of the node.
func nodeAddress(addr netip.Addr) string {
	if addr.Is6() {
		return "NODE-IPv6"
	}
	return "NODE-IP"
}

var kindWords = [...]string{plan.ClusterIP: "ClusterIP", plan.NodePort: "NodePort", plan.LoadBalancer: "load-balancer IP", plan.ExternalIP: "external IP"}

func portName(port *cluster.ServicePort) string {
	switch port.Name {
	case plan.RangesPortName:
		return "the port ranges"
	case "":
		return fmt.Sprint("port ", port.Port)
	default:
		return fmt.Sprintf("port %d (%s)", port.Port, port.Name)
	}
}
