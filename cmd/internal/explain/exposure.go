package explain

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file explains the annotations source-ranges, node-selector and ping.

func (e *explainer) explainNodeSelector() {
	selector := e.Service.Balancing.NodeSelector
	if selector == nil || !slices.ContainsFunc(e.Plan.Frontends, func(f plan.Frontend) bool { return f.Kind != plan.ClusterIP }) {
		return
	}
	e.say(1, fmt.Sprintf("Only the nodes that match %q serve outside clients. The other nodes drop connections from outside, and fail the load balancer's health check.", selector))
}

func (e *explainer) explainPing(f *plan.Frontend) {
	switch {
	case !e.Service.Balancing.Ping || f.Kind != plan.LoadBalancer && f.Kind != plan.ExternalIP:
	case e.scope == anyNode:
		e.say(1, "The address answers ping while the Service has a usable endpoint. Only nodes that serve outside clients answer, and the source ranges apply.")
	case f.Placement != plan.Bound:
		e.say(1, "The proxy does not handle ping for this address: the node that owns the address answers.")
	case f.Unexposed:
		e.say(1, "This port does not make the address answer ping: the node selector does not match this node.")
	case !f.AnswersPing:
		e.say(1, "This port does not make the address answer ping: the port has no usable endpoint.")
	case f.Guarded():
		e.say(1, "The address answers ping from clients in the source ranges.")
	default:
		e.say(1, "The address answers ping.")
	}
}

// whyNoSourceRange says why a guarded frontend admits no client.
func (e *explainer) whyNoSourceRange(f *plan.Frontend) string {
	anyValid := func(ranges []netip.Prefix) bool {
		return slices.ContainsFunc(ranges, func(p netip.Prefix) bool {
			return p.Addr().Is6() == f.Key.Addr.Addr().Is6() && p != cluster.NoSource4 && p != cluster.NoSource6
		})
	}
	annotated := e.Service.Balancing.SourceRanges
	switch {
	case annotated != nil && !anyValid(annotated):
		return "the annotation source-ranges has no valid range of this IP family"
	case f.Key.Addr.Addr().IsLoopback():
		return "the node's address is not in a source range"
	case annotated != nil && anyValid(e.Service.SourceRanges):
		return "the annotation source-ranges and loadBalancerSourceRanges do not overlap"
	default:
		return "no source range is valid"
	}
}
