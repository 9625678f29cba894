package proxier

import (
	"maps"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// refreshNode takes in changes to this node or its peers, and replans the Services that they affect.
func (t *serviceTable) refreshNode(r *round) {
	before := t.node
	node := plan.NewNode(plan.NewOptions(t.config, t.shared.ipv6), t.store.Node(), t.kernel.Local.Addrs(), t.daemons, t.store.Peers())
	t.node = t.withKernelFaults(*node)

	t.shared.countElements(nodeElements(t.node), 1)
	nodePortsMoved := before == nil || !slices.Equal(before.NodePortAddrs, t.node.NodePortAddrs)
	if nodePortsMoved {
		t.report.log.Info("Serving NodePorts", zap.Stringers("addresses", t.node.NodePortAddrs))
		t.healthChecks.server.SetAddresses(t.healthCheckAddrs())
	}
	if (before == nil || before.KnowsPods(false) || before.KnowsPods(true)) && !t.node.KnowsPods(false) && !t.node.KnowsPods(true) {
		t.report.log.Warn("Pods cannot be told from outside clients, so a Local external address with no endpoint on this node falls back on all; set clusterCIDR")
	}
	if before == nil {
		return
	}
	t.shared.countElements(nodeElements(before), -1)
	for name, s := range t.byName {
		// One that has changed as well is about to be planned anyway.
		if _, changed := r.Changes.Services[name]; !changed && (s.plan.TooLarge != "" && nodePortsMoved || plan.Affects(before, t.node, s.object, s.slices)) {
			t.replan(r, name, cluster.Change{})
		}
	}
}

// withKernelFaults returns a copy of node that has all that the kernel is known to lack.
func (t *serviceTable) withKernelFaults(node plan.Node) *plan.Node {
	node.MissingSchedulers = t.servers.schedulers.Missing(0)
	node.TunnelFaults = t.shared.tunnelFaults()
	return &node
}

// learnKernelFaults asks the kernel for those of the schedulers that are new to us.
// It reports whether this node has changed, so that a plan must be made again.
func (t *serviceTable) learnKernelFaults(schedulers ipvs.SchedulerSet) bool {
	if t.servers.schedulers.Missing(schedulers) == t.node.MissingSchedulers && t.shared.tunnelFaults() == t.node.TunnelFaults {
		return false
	}
	t.node = t.withKernelFaults(*t.node)
	return true
}

// healthCheckAddrs is where the health-check ports listen. Unless NodePorts are
// narrowed that is everywhere, since some load balancers probe their own address.
func (t *serviceTable) healthCheckAddrs() []netip.Addr {
	if len(t.config.NodePortCIDRs) == 0 && !t.config.NodePortPrimary {
		return []netip.Addr{netip.IPv4Unspecified()}
	}
	return t.node.NodePortAddrs
}

// pollPorts follows the node's sockets and its range of source ports.
func (p *Proxier) pollPorts() {
	p.services.ports.reserve()
	if p.services.readDaemons() {
		p.sync(p.services.refreshNode)
	}
}

// readDaemons finds the ports on which this node's programs listen. It reports
// whether that may change a plan, in which case refreshNode must follow.
func (t *serviceTable) readDaemons() bool {
	daemons := t.ports.probe()
	for key := range daemons {
		// A health-check port may be another Service's NodePort a moment later.
		if _, ours := t.healthChecks.byPort[key.Addr.Port()]; ours && key.Protocol == ipvs.TCP {
			daemons[key] = false
		}
	}
	if maps.Equal(daemons, t.daemons) {
		return false
	}
	before := t.daemons
	t.daemons = daemons
	if t.ports.differ(before, daemons) {
		return true
	}
	node := *t.node
	node.Daemons = daemons
	t.node = &node
	return false
}
