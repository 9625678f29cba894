package explain

import (
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// outcome is what becomes of one kind of client's connection.
type outcome struct {
	// guarded is set if fate holds only for a client within the source ranges.
	guarded bool
	// fate ends the sentence "A connection ...".
	fate string
}

// explainPaths says what happens to a connection from a pod, from this node and from outside. The source ranges come first,
// as they do for a packet. Clients with the same outcome share one sentence.
func (e *explainer) explainPaths(f *plan.Frontend) {
	var outcomes []outcome
	clients := map[outcome][]string{}
	for _, client := range e.clients() {
		o := e.outcome(f, client)
		if clients[o] == nil {
			outcomes = append(outcomes, o)
		}
		clients[o] = append(clients[o], e.clientName(client))
	}
	switch {
	case slices.ContainsFunc(outcomes, func(o outcome) bool { return o.guarded }):
		e.say(1, "A connection is dropped unless its client is in a source range: "+sourceRanges(f)+".")
	case e.From.Addr.IsValid() && inRanges(f.Admitted(), e.From.Addr):
		e.say(1, fmt.Sprintf("The source ranges allow %s.", e.From.Addr))
	}
	for _, o := range outcomes {
		from := either(clients[o])
		if e.From.Addr.IsValid() {
			from = fmt.Sprintf("%s (%s)", e.From.Addr, from)
		}
		if o.guarded {
			from += " (if in a source range)"
		}
		e.say(1, fmt.Sprintf("From %s, a connection %s.", from, o.fate))
	}
}

func (e *explainer) clientName(client plan.Client) string {
	if client == plan.FromNode && e.scope == anyNode {
		return "a node"
	}
	return [...]string{plan.FromPod: "a pod", plan.FromNode: "this node", plan.FromOutside: "outside"}[client]
}

func (e *explainer) outcome(f *plan.Frontend, client plan.Client) outcome {
	path := e.Plan.Path(f, client, e.Node)
	if e.scope == anyNode { // a real node's address may be in a source range, unlike the stand-in's
		path.Guarded = f.Guarded()
		path.Barred = false
		path.Unexposed = false // explainNodeSelector says which nodes drop outside clients
	}
	switch addr := e.From.Addr; {
	case path.PassesBy && f.Key.Addr.Addr().IsLoopback():
		return outcome{fate: "cannot reach this address"}
	case path.PassesBy:
		return outcome{fate: "is not handled on this node: it travels on to the node that owns this address"}
	case path.Unexposed && !inRanges(e.Node.InsideRanges(addr.Is6()), addr): // another node, or its pod, is not dropped
		return outcome{fate: "is dropped: the node selector does not match this node"}
	case path.Barred:
		return outcome{fate: "is dropped: the node's address is not in a source range"}
	case path.Guarded && len(f.Admitted()) == 0:
		return outcome{fate: "is dropped: " + e.whyNoSourceRange(f)}
	case path.Guarded && addr.IsValid() && !inRanges(f.Admitted(), addr):
		return outcome{fate: "is dropped: the client's address is not in a source range: " + sourceRanges(f)}
	default:
		return outcome{guarded: path.Guarded && !addr.IsValid(), fate: e.forwarding(f, path, client)}
	}
}

// forwarding says what happens to a connection that has passed the source ranges.
func (e *explainer) forwarding(f *plan.Frontend, path plan.Path, client plan.Client) string {
	switch {
	case path.Via.Verdict == plan.Refuse:
		return "is refused: the port has no usable endpoint"
	case path.Via.Verdict == plan.Drop:
		return "is dropped: the traffic policy is Local, and this node has no usable endpoint"
	case e.scope == anyNode:
		return e.forwardingOnAnyNode(f, client)
	}
	text := "goes to an endpoint"
	if path.Via != f {
		text += " of " + e.name(path.Via)
	}
	switch {
	case path.Direct:
		return text + ", by tunnel if the endpoint is on another node. The endpoint sees the client's own address, and replies directly to the client"
	case path.Masqueraded:
		return text + ", which sees this node's address as the source"
	default:
		return text + ", which sees the client's own address"
	}
}

func sourceRanges(f *plan.Frontend) string {
	var ranges []string
	for _, prefix := range f.Admitted() {
		ranges = append(ranges, prefix.String())
	}
	return either(ranges)
}
