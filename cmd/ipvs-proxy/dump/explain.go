package dump

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file only puts into words what package plan has decided.

func (c *command) showExplanations(out io.Writer) error {
	n, err := c.readNames()
	if err != nil {
		return err
	}
	if len(n.selected) == 0 {
		return fmt.Errorf("%w among the Services", ErrNoMatch)
	}
	for i, s := range n.selected {
		if i > 0 {
			writeLine(out, "")
		}
		e := explainer{out: out, node: n.node, service: s}
		e.explain()
	}
	return nil
}

// explainer explains one Service.
type explainer struct {
	out  io.Writer
	node *plan.Node
	*service
}

func (e *explainer) say(depth int, sentence string) {
	writeLine(e.out, strings.Repeat("  ", depth)+sentence)
}

func (e *explainer) explain() {
	if e.plan.TooLarge != "" {
		e.say(0, fmt.Sprintf("Service %s is refused on node %s: %s.", e.Name, e.node.Name, e.plan.TooLarge))
		return
	}
	if len(e.plan.Frontends) == 0 {
		e.say(0, fmt.Sprintf("Service %s is not programmed on node %s.", e.Name, e.node.Name))
	} else {
		e.say(0, fmt.Sprintf("Service %s on node %s:", e.Name, e.node.Name))
	}
	for _, sentence := range plan.Omissions(e.Service, e.node) {
		e.say(1, sentence)
	}
	for _, problem := range slices.Concat(e.plan.Problems, e.plan.Unguarded, e.plan.Reserved, forwardingProblems(e.plan)) {
		e.say(1, "Problem: "+problem+".")
	}
	if failed := e.view.FailedWrite; failed != nil {
		e.say(1, "A write "+describeFailure(failed))
	}
	for _, idle := range e.plan.IdleRules {
		e.say(1, "Note: "+idle+".")
	}
	if len(e.plan.Frontends) > 0 {
		e.explainSettings(&e.plan.Frontends[0])
	}

	var listed []*plan.Frontend // the frontends whose endpoints have been explained
	for i := range e.plan.Frontends {
		f := &e.plan.Frontends[i]
		e.say(0, "")
		e.say(0, fmt.Sprintf("%s, its %s for port %s:", f.Key, kindWords[f.Kind], portName(f.Port)))
		if winner, lost := e.view.LostTo[f.Key]; lost {
			e.say(1, fmt.Sprintf("It is not programmed: Service %s has this address and port.", winner))
			continue
		}
		if f.Settings != e.plan.Frontends[0].Settings {
			e.say(1, fmt.Sprintf("Its scheduler is %s.", describe(f.Settings)))
		}
		e.explainPaths(f)
		if same := slices.IndexFunc(listed, func(other *plan.Frontend) bool { return sameEndpoints(f, other) }); same >= 0 {
			e.say(1, fmt.Sprintf("The endpoints are those of %s.", listed[same].Key))
		} else {
			e.explainEndpoints(f)
			listed = append(listed, f)
		}
	}
}

var kindWords = [...]string{plan.ClusterIP: "ClusterIP", plan.NodePort: "NodePort", plan.LoadBalancer: "load-balancer IP", plan.ExternalIP: "external IP"}

func portName(port *cluster.ServicePort) string {
	if port.Name == "" {
		return fmt.Sprint(port.Port)
	}
	return fmt.Sprintf("%d (%s)", port.Port, port.Name)
}

func sameEndpoints(a, b *plan.Frontend) bool {
	return *a.Port == *b.Port && len(a.Endpoints) > 0 && slices.Equal(a.Endpoints, b.Endpoints)
}

// explainSettings explains the scheduler and the other settings of f as those of the whole Service. All frontends (the
// Service's addresses and ports) have the same settings, except that under session affinity a frontend on TCP port 21 has
// its own.
func (e *explainer) explainSettings(f *plan.Frontend) {
	bare := ipvs.Settings{Scheduler: f.Settings.Scheduler, Flags: f.Settings.Flags &^ ipvs.Persistent}
	e.say(1, fmt.Sprintf("Its scheduler is %s: a new connection goes to %s.", describe(bare), ipvs.SchedulerPicks(bare.Scheduler)))
	if f.Settings.Flags&ipvs.Persistent != 0 {
		e.say(1, fmt.Sprintf("A client stays with its endpoint until it has been away for %d s.", e.AffinitySeconds))
	}
	if f.Ramp.Period > 0 {
		e.say(1, fmt.Sprintf("A new endpoint climbs to its weight over %v.", f.Ramp.Period))
	}
	if e.Balancing.DetectsOutliers(e.node.OutlierDetection) {
		e.say(1, "Outlier detection is on: an endpoint that does not answer is ejected, unless it is among the last.")
	}
	if timeout := e.Balancing.DrainTimeout; timeout != nil {
		e.say(1, fmt.Sprintf("An endpoint that drains loses its connections after %v.", *timeout))
	}
}

// explainPaths says what happens to a connection from a pod, from this node and from outside. Clients with the
// same path share one sentence.
func (e *explainer) explainPaths(f *plan.Frontend) {
	var paths []plan.Path
	clients := map[plan.Path][]string{}
	for client, name := range [...]string{plan.FromPod: "a pod", plan.FromNode: "this node", plan.FromOutside: "outside"} {
		path := e.plan.Path(f, plan.Client(client), e.node)
		if path.Barred || !path.PassesBy && path.Via.Verdict != plan.Forward {
			path = withoutForwarding(path)
		}
		if clients[path] == nil {
			paths = append(paths, path)
		}
		clients[path] = append(clients[path], name)
	}
	for _, path := range paths {
		e.say(1, fmt.Sprintf("From %s, a connection %s.", either(clients[path]), fate(f, path)))
	}
	if slices.ContainsFunc(paths, func(path plan.Path) bool { return path.Guarded }) {
		e.say(1, sourceRanges(f))
	}
}

func fate(f *plan.Frontend, path plan.Path) string {
	switch {
	case path.PassesBy && f.Key.Addr.Addr().IsLoopback():
		return "cannot reach this address"
	case path.PassesBy:
		return "is left to the node that has this address"
	case path.Barred:
		return "is dropped: no source range holds the node's address"
	case path.Via.Verdict == plan.Refuse:
		return "is refused: the port has no usable endpoint"
	case path.Via.Verdict == plan.Drop:
		return "is dropped: the traffic policy is Local, and this node has no usable endpoint"
	}
	text := "goes to an endpoint"
	if path.Via != f {
		text += " of " + path.Via.Key.String()
	}
	return text + describeForwarding(path)
}

func sourceRanges(f *plan.Frontend) string {
	var ranges []string
	for _, prefix := range f.Admitted() {
		ranges = append(ranges, prefix.String())
	}
	if len(ranges) == 0 {
		return "But no source range is valid, so pods and outside clients are dropped before that."
	}
	return "Before that, pods and outside clients are dropped unless they are in " + either(ranges) + "."
}

func (e *explainer) explainEndpoints(f *plan.Frontend) {
	endpoints := slices.Concat(f.Endpoints, f.Unmatched(e.view.Slices))
	if len(endpoints) == 0 {
		e.say(1, "No EndpointSlice has an endpoint of this IP family: check the selector, and that the pods have addresses.")
		return
	}
	e.say(1, "Of the new connections that are balanced here:")
	var total float64
	for _, endpoint := range endpoints {
		total += float64(endpoint.Weight)
	}
	for _, endpoint := range endpoints {
		share := "gets none"
		switch name := f.Settings.Scheduler; {
		case endpoint.Weight == 0:
		case name == "rr" || name == "wrr":
			share = fmt.Sprintf("gets %.3g%%", 100*float64(endpoint.Weight)/total)
		default:
			share = fmt.Sprintf("may get some, with weight %d", endpoint.Weight)
		}
		e.say(2, fmt.Sprintf("%s %s: it %s.", endpointName(endpoint), share, endpoint.Why()))
		if past := e.pastOf(f, endpoint.Addr); !past.since.IsZero() {
			e.say(3, "It "+past.period()+".")
		}
		e.explainSuspect(endpoint)
	}
	if cycle := f.Endpoints.Cycle(); f.Settings.Scheduler == "wrr" && cycle > longCycle && cycle > 2*uint64(len(f.Endpoints)) {
		e.say(1, fmt.Sprintf("These shares hold over every %d connections, of which the heaviest endpoints get the first.", cycle))
	}
}

// A wrr cycle of more than longCycle connections gets a remark, because a short test would not show the shares. The cycle
// must also be longer than twice the number of endpoints.
const longCycle = 20

func endpointName(endpoint plan.Endpoint) string {
	name := endpoint.Addr.String()
	if endpoint.Reason == plan.NoPort {
		name = endpoint.Addr.Addr().String()
	}
	if node := endpoint.Origin.Node; node != "" {
		name += " on " + node
	}
	if pod := endpoint.Origin.Pod; pod != "" {
		return pod + " (" + name + ")"
	}
	return name
}

// either joins words as in "a, b or c".
func either(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
