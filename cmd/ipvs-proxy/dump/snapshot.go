package dump

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// snapshot is what the dump plans from: the running proxy's view, or what it has gathered itself.
type snapshot struct {
	node         *plan.Node // nil without the cluster
	excludeCIDRs []netip.Prefix
	services     []*proxier.ServiceView
	// fromProxy is set if it has only the Services that the filter's names admit, and their rivals.
	fromProxy bool
}

// gather makes a snapshot of the store and the kernel, as a proxy that starts would see them.
func (c *command) gather() (*snapshot, error) {
	seen := &snapshot{excludeCIDRs: c.config.ExcludeCIDRs}
	if c.store == nil {
		return seen, nil
	}
	local, err := c.kernel.Local()
	if err != nil {
		return nil, err
	}
	seen.node = plan.NewNode(plan.NewOptions(c.config, c.kernel.HasIPv6()), c.store.Node(), local, c.kernel.Daemons(), c.store.Peers())
	elements, err := c.kernel.Elements(seen.node.IPv6)
	if err != nil {
		return nil, err
	}

	objects := c.store.Services()
	ejections := proxier.RecordedEjections(elements, objects)
	for _, object := range objects {
		_, endpointSlices := c.store.Service(object.Name)
		seen.services = append(seen.services, &proxier.ServiceView{Object: object, Slices: endpointSlices, Ejections: ejections[object.Name]})
	}
	for _, ipv6 := range [...]bool{false, true} {
		asks := func(s *cluster.Service) bool { return s.AsksForDirect() && s.HasFamily(ipv6) }
		if c.config.DirectForwarding != config.DirectOff && slices.ContainsFunc(objects, asks) {
			if err := c.kernel.CheckTunnel(ipv6); err != nil {
				*seen.node.TunnelFaults.Of(ipv6) = err.Error()
			}
		}
	}
	return seen, nil
}

// hasPod reports whether a pod is one of the Service's endpoints, or was one and still drains.
func hasPod(v *proxier.ServiceView, pod string) bool {
	return slices.ContainsFunc(v.Reals, func(r proxier.RealView) bool { return r.Pod == pod }) ||
		slices.ContainsFunc(v.Slices, func(slice *cluster.Slice) bool {
			return slices.ContainsFunc(slice.Endpoints, func(e cluster.Endpoint) bool { return e.Pod == pod })
		})
}
