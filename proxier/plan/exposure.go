package plan

// Three annotations concern the addresses at which outside clients reach a Service: source-ranges (sourceranges.go),
// node-selector (nodeselector.go) and ping (ping.go). None of them has an effect on a ClusterIP.

// applyExposure decides which clients may reach a frontend, and whether its address answers ping.
// The frontend's Kind, Placement and Verdict must be set.
func (p *planner) applyExposure(f *Frontend, a *addresses) {
	if f.Kind == ClusterIP {
		return
	}
	p.applySourceRanges(f, a)
	p.applyNodeSelector(f)
	p.applyPing(f)
}

// checkExposure reports an annotation for which the Service has no address.
func (p *planner) checkExposure() {
	if len(p.service.ExternalIPs) > 0 || len(p.service.Ingress) > 0 || hasNodePort(p.service) {
		return
	}
	const none = "has no effect while the Service has no NodePort, external IP or load-balancer IP: a ClusterIP is open to all"
	if p.service.Balancing.SourceRanges != nil {
		p.problem("source-ranges %s", none)
	}
	if p.service.Balancing.NodeSelector != nil {
		p.problem("node-selector %s", none)
	}
	if p.service.Balancing.Ping {
		p.problem("ping has no effect while the Service has no external or load-balancer IP")
	}
}
