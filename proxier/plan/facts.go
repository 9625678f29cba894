package plan

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Facts is what the prober, the part of the proxier that inspects this node, has read from the kernel. No one modifies a
// Facts once the prober has returned it.
type Facts struct {
	// Local holds the addresses on this node's own devices. In a Node they are sorted, and none is there twice.
	Local []netip.Addr
	// Daemons holds the ports on which this node's programs listen.
	Daemons Daemons

	// Checked names the kernel modules that the prober has asked for. The fields below say nothing about other modules.
	Checked Modules
	// MissingSchedulers are the schedulers that the kernel lacks.
	MissingSchedulers ipvs.SchedulerSet
	// TunnelFaults says why the kernel cannot do direct server return. It is empty for a family that can.
	TunnelFaults PerFamily[string]
	// DrawFault says why the packet rules cannot draw a group for a share. It is empty if they can.
	DrawFault string
	// OffloadFault says why the kernel cannot offload flows. It is empty if it can.
	OffloadFault string
}

// LacksModules reports whether the kernel lacks any of the modules that were checked.
func (f *Facts) LacksModules() bool {
	return f.MissingSchedulers != 0 || f.TunnelFaults != PerFamily[string]{} || f.DrawFault != "" || f.OffloadFault != ""
}

// LacksSameModules reports whether two probes have found the same modules missing.
func (f *Facts) LacksSameModules(other *Facts) bool {
	return f.MissingSchedulers == other.MissingSchedulers && f.TunnelFaults == other.TunnelFaults && f.DrawFault == other.DrawFault &&
		f.OffloadFault == other.OffloadFault
}

func (f *Facts) equal(other *Facts) bool {
	return slices.Equal(f.Local, other.Local) && maps.Equal(f.Daemons, other.Daemons) && f.Checked == other.Checked && f.LacksSameModules(other)
}

// Modules names optional parts of the kernel. Asking for a module may load it, so the prober asks only for the modules that
// a Service needs.
type Modules struct {
	Schedulers ipvs.SchedulerSet
	Tunnel     PerFamily[bool]
	Draws      bool
	Offload    bool
}

// Union returns the modules that are in m or in other.
func (m Modules) Union(other Modules) Modules {
	m.Schedulers |= other.Schedulers
	m.Tunnel.IPv4 = m.Tunnel.IPv4 || other.Tunnel.IPv4
	m.Tunnel.IPv6 = m.Tunnel.IPv6 || other.Tunnel.IPv6
	m.Draws = m.Draws || other.Draws
	m.Offload = m.Offload || other.Offload
	return m
}

// Contains reports whether m has every module of other.
func (m Modules) Contains(other Modules) bool { return m.Union(other) == m }

// ModulesFor returns the modules on which a Service's plan depends. The Service may be nil.
// The plan is right only if n.Checked contains these modules. Otherwise it has assumed that the kernel has them.
func (n *Node) ModulesFor(service *cluster.Service, of *Plan) Modules {
	needed := Modules{Schedulers: of.Schedulers}
	if service != nil && service.AsksForDirect() && n.DirectForwarding != config.DirectOff {
		needed.Tunnel = PerFamily[bool]{IPv4: service.HasFamily(false), IPv6: n.IPv6 && service.HasFamily(true)}
	}
	needed.Draws = service != nil && hasShares(service.Balancing.Weights)
	needed.Offload = service != nil && service.Balancing.Offload
	return needed
}

// CanPlan reports whether the modules for tunnels and shares that the Service needs, if any, have been checked. It does not wait for the
// check of a scheduler. A missing scheduler fails only that Service's write, but a missing tunnel would fail the rules of
// all Services.
func (n *Node) CanPlan(service *cluster.Service) bool {
	return n.Checked.Contains(n.ModulesFor(service, &Plan{}))
}

// ModulesAffect reports whether a plan depends on a module that only one of two states of the node lacks.
func ModulesAffect(before, after *Node, service *cluster.Service, of *Plan) bool {
	return of.Schedulers&(before.MissingSchedulers^after.MissingSchedulers) != 0 ||
		before.TunnelFaults != after.TunnelFaults && service.AsksForDirect() ||
		before.OffloadFault != after.OffloadFault && service.Balancing.Offload ||
		before.DrawFault != after.DrawFault && hasShares(service.Balancing.Weights)
}
