package proxier

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Ownership decides whether a virtual server that no Service wants belongs to a neighbour (another program on this node), or is
// left over from a deleted Service. The proxy, the dump, --cleanup and the hand-back to kube-proxy all use it.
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
// kube-vip and keepalived balance an address that moves between nodes. A backup node has their virtual server, but
// not the address. So any address in the network of one of the node's devices may be theirs.
// A virtual server on such an address counts as a Service's only if one of kube-proxy's ipsets lists it.
// A virtual server whose address is in Excluded is always someone else's. So is one that matches by firewall mark,
// as far as its key tells: the caller must first ask plan.IsPool.
func (o Ownership) IsForeign(key ipvs.Key) bool {
	if plan.Foreign(key, o.Excluded) {
		return true
	}
	inNetwork := slices.ContainsFunc(o.Networks, func(network netip.Prefix) bool { return network.Contains(key.Addr.Addr()) })
	return inNetwork && !slices.ContainsFunc(kubeproxy.EntriesDeclaring(key), o.HasEntry)
}

// ownership returns an Ownership that looks ipset entries up in the loop's memory.
func (p *Proxier) ownership() Ownership {
	return Ownership{Excluded: p.config.ExcludeCIDRs, Networks: p.kernel.Local.Networks(), HasEntry: func(e kubeproxy.SetEntry) bool {
		table := p.shared.sets.byID[e.Set]
		return table != nil && table.state(e.Entry) != absent
	}}
}

// leaveIfForeign reports whether a virtual server that is not in the table belongs to a neighbour.
// It remembers a yes, even if the node's addresses change, until the virtual server is gone or a Service wants it.
func (t *serverTable) leaveIfForeign(key ipvs.Key, ownership Ownership) bool {
	if !t.foreign.Has(key) && !ownership.IsForeign(key) {
		return false
	}
	t.foreign.Insert(key)
	return true
}

// checkUnknown takes all the virtual servers that the kernel has and the table lacks. It queues those that are not a neighbour's.
func (p *Proxier) checkUnknown(found map[ipvs.Key]*ipvs.Settings) {
	maps.DeleteFunc(p.servers.foreign, func(key ipvs.Key, _ sets.Empty) bool { return found[key] == nil })
	for key, settings := range found {
		if plan.IsPool(key, *settings) {
			p.servers.ensure(key)
		}
	}
	p.recheck(slices.Collect(maps.Keys(found)))
}
