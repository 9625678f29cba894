package check

import (
	"cmp"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// forwarding adds a finding on whether this node can do direct server return. It loads the tunnel's driver only if
// a Service asks for direct server return. store is nil if the cluster could not be read.
func (r *report) forwarding(kernel *node.Kernel, store *cluster.Store) {
	const subject = "direct return"
	if kernel.Config.DirectForwarding == config.DirectOff {
		r.ok(subject, "forbidden")
		return
	}
	var services []*cluster.Service
	if store != nil {
		services = store.Services()
	}
	var fault error
	for _, ipv6 := range [...]bool{false, true} {
		inFamily := func(s *cluster.Service) bool { return s.HasFamily(ipv6) }
		switch {
		case slices.ContainsFunc(services, func(s *cluster.Service) bool { return inFamily(s) && s.AsksForDirect() }):
			fault = cmp.Or(fault, kernel.Direct().Check(ipv6))
		case !ipv6 || slices.ContainsFunc(services, inFamily):
			fault = cmp.Or(fault, kernel.Direct().CheckWithoutLoading(ipv6))
		}
	}
	if fault != nil {
		r.warn(subject, fault.Error()+"; on this node, a Service that asks for direct server return gets ordinary forwarding, and its pods cannot receive tunnelled packets")
	} else {
		r.ok(subject, "available, by "+string(kernel.Config.DirectForwarding))
	}
}
