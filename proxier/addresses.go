package proxier

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// bind adds the wanted addresses, and then their routes: a route would make its address local by itself.
func (o *sharedObjects) bind(r *round) {
	o.addAddresses(r)
	o.allowFragments()
	routes := o.routes.additions(func(route ipvs.SourceRoute) bool { return o.addresses.state(route.Addr) != present })
	o.routes.write(r, routes, present, o.kernel.Device.AddSourceRoutes)
}

// addAddresses binds the wanted addresses, except where that would show the node's own
// ports, open a virtual server whose guard is missing, or offer nothing at all.
func (o *sharedObjects) addAddresses(r *round) {
	if len(o.addresses.toAdd) == 0 {
		return
	}
	// Every virtual server that is missing or unguarded by now waits for a retry.
	missing := map[netip.Addr]int32{}
	exposed := map[netip.Addr]bool{}
	for server := range o.servers.retries.backoffs {
		if server.want == nil || server.want.Placement != plan.Bound {
			continue
		}
		addr := server.key.Addr.Addr()
		if !server.state.exists() {
			missing[addr]++
		}
		if (server.state.exists() || server.state.unknown()) && o.unguarded(server) {
			exposed[addr] = true
		}
	}
	addrs := o.addresses.additions(func(addr netip.Addr) bool {
		return o.rules == nil || !o.sets.has(kubeproxy.BoundEntry(addr)) || exposed[addr] || missing[addr] == o.addresses.users(addr)
	})
	o.datagrams.binding(addrs)
	if !o.addresses.write(r, addrs, present, o.kernel.Device.Bind) {
		o.device = false // it may be gone
	}
}

// unbind removes the unwanted addresses, after their routes.
func (o *sharedObjects) unbind(r *round) {
	o.routes.write(r, o.routes.removals(nil), absent, o.kernel.Device.RemoveSourceRoutes)
	routed := map[netip.Addr]bool{}
	for route := range o.routes.waiting.backoffs {
		routed[route.Addr] = routed[route.Addr] || o.routes.state(route) != absent
	}
	o.addresses.write(r, o.addresses.removals(func(addr netip.Addr) bool { return routed[addr] }), absent, o.kernel.Device.Unbind)
}
