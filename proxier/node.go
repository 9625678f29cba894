package proxier

import (
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// mayAffectPlans reports whether the node's addresses, missing modules or listening ports differ in next, in a way that a plan may depend on.
func (t *serviceTable) mayAffectPlans(next *plan.Node) bool {
	return !slices.Equal(t.node.Local, next.Local) || !t.node.LacksSameModules(&next.Facts) || t.ports.differ(t.node.Daemons, next.Daemons)
}

// replaceNode makes a new plan.Node from the store's Nodes and the given facts. It plans again the Services
// that the difference affects. It walks all Services, so it is only for a change of the node or its peers.
func (t *serviceTable) replaceNode(r *round, facts plan.Facts) {
	before := t.node
	t.node = plan.NewNode(plan.NewOptions(t.config, t.shared.ipv6), t.store.Node(), t.store.Peers(), facts)

	t.shared.countElements(nodeElements(t.node), 1)
	nodePortsMoved := before == nil || !slices.Equal(before.NodePortAddrs, t.node.NodePortAddrs)
	if nodePortsMoved {
		t.report.Log.Info("Serving NodePorts", zap.Stringers("addresses", t.node.NodePortAddrs))
		t.healthChecks.server.SetAddresses(t.healthCheckAddrs())
	}
	if (before == nil || knowsPods(before)) && !knowsPods(t.node) {
		t.report.Log.Warn("Pods cannot be told from outside clients, so externalTrafficPolicy: Local sends outside clients to other nodes when this node has no endpoint; set clusterCIDR")
	}
	if before == nil {
		return
	}
	t.shared.countElements(nodeElements(before), -1)
	for name, s := range t.byName {
		if _, changed := r.Changes.Services[name]; changed {
			continue // this sync is about to plan it anyway
		}
		// The number of NodePort addresses is part of a Service's size.
		mayFitNow := s.plan.TooLarge != "" && nodePortsMoved
		if mayFitNow || plan.Affects(before, t.node, s.object, s.slices) || plan.ModulesAffect(before, t.node, s.object, &s.plan) {
			t.replan(r, name, cluster.Change{})
		}
	}
}

func knowsPods(node *plan.Node) bool { return node.KnowsPods(false) || node.KnowsPods(true) }

// healthCheckAddrs returns the addresses on which the health-check ports listen. Unless NodePorts are
// limited to some addresses, that is the wildcard: some load balancers probe their own address on the node.
func (t *serviceTable) healthCheckAddrs() []netip.Addr {
	if len(t.config.NodePortCIDRs) == 0 && !t.config.NodePortPrimary {
		return []netip.Addr{netip.IPv4Unspecified()}
	}
	return t.node.NodePortAddrs
}
