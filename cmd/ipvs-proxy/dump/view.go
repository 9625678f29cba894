package dump

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// view is what a Proxier knows of the cluster. A live view comes from the running proxy, over its socket. A dry view comes
// from a Proxier in this process, which only plans the Services and does not write to the kernel.
type view struct {
	node         *plan.Node // nil if the cluster was not read: the read failed, or the output needs no names
	excludeCIDRs []netip.Prefix
	services     []*proxier.ServiceView
	// live is set for a live view, which has only the Services that the filter names, and the Services that compete with them
	// for a virtual server.
	live bool
	// age is how old the proxy's facts were at the time received. Both are set only for a live view.
	age      time.Duration
	received time.Time
}

// dryView has a Proxier plan the store. Without a store, the view has no node and no Services.
func (c *command) dryView() (*view, error) {
	dry := &view{excludeCIDRs: c.config.ExcludeCIDRs}
	if c.store == nil {
		return dry, nil
	}
	options, err := c.proxierOptions()
	if err != nil {
		return nil, err
	}
	node, services, err := proxier.PlanOnly(options)
	if err != nil {
		return nil, err
	}
	dry.node = &node
	for i := range services {
		dry.services = append(dry.services, &services[i])
	}
	return dry, nil
}

// proxierOptions returns the options of a Proxier in this process, for a dry view or a dry run.
func (c *command) proxierOptions() (proxier.Options, error) {
	options, err := c.kernel.ProxierOptions(c.store)
	options.Config = c.config
	options.Ejections = c.ejections
	return options, err
}

// hasPod reports whether a pod is one of the Service's endpoints, or was one and still drains.
func hasPod(v *proxier.ServiceView, pod string) bool {
	return slices.ContainsFunc(v.Reals, func(r proxier.RealView) bool { return r.Pod == pod }) ||
		slices.ContainsFunc(v.Slices, func(slice *cluster.Slice) bool {
			return slices.ContainsFunc(slice.Endpoints, func(e cluster.Endpoint) bool { return e.Pod == pod })
		})
}
