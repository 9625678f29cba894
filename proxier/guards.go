package proxier

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/internal/kubeset"
	"github.com/ipvs-proxy/ipvs-proxy/internal/plan"
	"github.com/ipvs-proxy/ipvs-proxy/internal/rules"
)

// unguarded reports whether a virtual server would admit clients that its source ranges do not.
func (p *Proxier) unguarded(server *virtualServer) bool {
	guard, guarded := server.want.Guard()
	return guarded && (!p.sets.has(guard) || p.ground.rules == nil)
}

// steersPastGuard reports whether an element would lead around a guard that is not in place.
func (p *Proxier) steersPastGuard(element rules.Element) bool {
	return element.Set == rules.SteerTo && p.unguarded(p.servers[element.Key])
}

// bind binds the wanted addresses, except where that would show the node's own
// ports, open a virtual server whose guard is missing, or offer nothing at all.
func (p *Proxier) bind(r *round) {
	if len(p.addresses.toAdd) == 0 {
		return
	}
	// Every virtual server that is missing or unguarded by now waits for a retry.
	missing, exposed := map[netip.Addr]int32{}, map[netip.Addr]bool{}
	for server := range p.retry.servers {
		if server.want == nil || server.want.Placement != plan.Bound {
			continue
		}
		addr := server.key.Addr.Addr()
		if !server.exists {
			missing[addr]++
		}
		if (server.exists || server.unsure) && p.unguarded(server) {
			exposed[addr] = true
		}
	}
	addrs := p.addresses.additions(func(addr netip.Addr) bool {
		return p.ground.rules == nil || !p.sets.has(kubeset.BoundMember(addr)) || exposed[addr] || missing[addr] == p.addresses.users(addr)
	})
	if !write(r, p.addresses, addrs, present, p.kernel.Device.Bind) {
		p.ground.device = false // it may be gone
	}
}
