package proxier

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Ownership tells a neighbour's virtual server from an orphan. The proxy, the dump, --cleanup and hand-back all ask it.
type Ownership struct {
	// Excluded is ipvs.excludeCIDRs.
	Excluded []netip.Prefix
	// Networks holds the addresses of the node's own devices, each with its prefix length.
	Networks []netip.Prefix
	// HasEntry reports whether kube-proxy's ipsets have an entry.
	HasEntry func(kubeproxy.SetEntry) bool
}

// IsForeign reports whether a virtual server that no Service wants is someone else's.
//
// kube-vip and keepalived balance an address that floats between nodes. A backup node has their virtual
// server without the address, so any address in the network of one of the node's devices may be theirs.
// There, only an ipset entry shows that a virtual server was a Service's.
func (o Ownership) IsForeign(key ipvs.Key) bool {
	if plan.Foreign(key, o.Excluded) {
		return true
	}
	inNetwork := slices.ContainsFunc(o.Networks, func(network netip.Prefix) bool { return network.Contains(key.Addr.Addr()) })
	return inNetwork && !slices.ContainsFunc(kubeproxy.EntriesDeclaring(key), o.HasEntry)
}

// ownership goes by the entries that the loop remembers.
func (p *Proxier) ownership() Ownership {
	return Ownership{Excluded: p.config.ExcludeCIDRs, Networks: p.kernel.Local.Networks(), HasEntry: func(e kubeproxy.SetEntry) bool {
		table := p.shared.sets.byID[e.Set]
		return table != nil && table.state(e.Entry) != absent
	}}
}

// leaveIfForeign reports whether a virtual server that the table lacks is someone else's.
// That then holds for as long as the virtual server exists, wherever its address moves.
func (t *serverTable) leaveIfForeign(key ipvs.Key, ownership Ownership) bool {
	if !t.foreign[key] && !ownership.IsForeign(key) {
		return false
	}
	t.foreign[key] = true
	return true
}

// unknownServers are all the virtual servers that the kernel has and the table lacks.
type unknownServers map[ipvs.Key]*ipvs.Settings

func (found unknownServers) apply(p *Proxier) {
	maps.DeleteFunc(p.servers.foreign, func(key ipvs.Key, _ bool) bool { return found[key] == nil })
	suspects(slices.Collect(maps.Keys(found))).apply(p)
}

// After a crash, a Service's virtual server without an entry that declares it would pass for a neighbour's.
// So the entry is written before the virtual server is created, and stays until it has been deleted.

// isDeclared reports whether the kernel has an entry that declares a virtual server, and is to keep it.
func (o *sharedObjects) isDeclared(key ipvs.Key) bool {
	return slices.ContainsFunc(kubeproxy.EntriesDeclaring(key), func(e kubeproxy.SetEntry) bool {
		table := o.sets.byID[e.Set]
		return table != nil && table.users(e.Entry) > 0 && table.state(e.Entry) == present
	})
}

// awaitsEntry reports whether a wanted virtual server may not be written yet.
func (o *sharedObjects) awaitsEntry(server *virtualServer) bool {
	return o.unguarded(server) || !server.state.exists() && !o.isDeclared(server.key)
}

// lastDeclarations returns the entries that may be all that declares a virtual server in the kernel.
func (o *sharedObjects) lastDeclarations(r *round) map[kubeproxy.SetEntry]bool {
	entries := map[kubeproxy.SetEntry]bool{}
	note := func(server *virtualServer) {
		if (server.state.exists() || server.state.unknown()) && !o.isDeclared(server.key) {
			for _, entry := range kubeproxy.EntriesDeclaring(server.key) {
				entries[entry] = true
			}
		}
	}
	for server := range r.servers {
		note(server)
	}
	for server := range o.servers.retries.backoffs {
		note(server)
	}
	return entries
}
