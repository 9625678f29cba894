package proxier

import (
	"maps"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// daemonPorts tracks the ports on which the prober must look for listening sockets: the plan.DaemonPorts of all planned Services.
// A node may have many thousands of sockets on other ports, and those are never read.
type daemonPorts struct {
	byService map[cluster.Name]plan.PortSet // only Services that have such ports
	// union caches the result of wanted. It is nil after a change of byService.
	union *plan.PortSet
	// listed holds the ports that plan.Node.Daemons covers. It is nil while that covers all ports, as it does after the start.
	listed *plan.PortSet
}

// set records a Service's ports. planned differs from latest if the latest version is too large. Both are nil for a deleted Service.
func (d *daemonPorts) set(name cluster.Name, latest, planned *cluster.Service) {
	ports := plan.DaemonPorts(latest)
	if planned != latest {
		ports = ports.Union(plan.DaemonPorts(planned))
	}
	if slices.Equal(ports, d.byService[name]) {
		return
	}
	d.union = nil
	if len(ports) == 0 {
		delete(d.byService, name)
	} else {
		d.byService[name] = ports
	}
}

// wanted returns the ports of all planned Services.
func (d *daemonPorts) wanted() plan.PortSet {
	if d.union == nil {
		d.union = new(plan.NewPortSet(slices.Concat(slices.Collect(maps.Values(d.byService))...)))
	}
	return *d.union
}

// areListed reports whether the prober has looked for listening sockets on all the ports.
func (d *daemonPorts) areListed(ports plan.PortSet) bool {
	return d.listed == nil || d.listed.Contains(ports...)
}

// canPlan reports whether the prober has read all that a Service's plan depends on. The Service may be nil.
func (t *serviceTable) canPlan(object *cluster.Service) bool {
	return t.node.CanPlan(object) && t.ports.daemons.areListed(plan.DaemonPorts(object))
}

// daemonPortsOf returns the plan.DaemonPorts of the changed Services. changes may be nil.
func (t *serviceTable) daemonPortsOf(changes *cluster.Changes) plan.PortSet {
	if changes == nil {
		return nil
	}
	var ports []cluster.PortRange
	for name := range changes.Services {
		object, _ := t.store.Service(name)
		ports = append(ports, plan.DaemonPorts(object)...)
	}
	return plan.NewPortSet(ports)
}
