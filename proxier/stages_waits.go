package proxier

import (
	"net/netip"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file has the conditions that writeStages names, in the same order. To hold an object back is to leave its write to a retry.
//
// A guard is the ipset entry that makes the rules drop all clients outside a frontend's source ranges.
// An ipset entry declares a virtual server if it shows that the virtual server is a Service's, and not another program's.

// waitsForRemoteEndpointsToDrain holds back an entry that turns masquerading
// off, while its virtual server may still translate a connection to another node's endpoint.
func (o *sharedObjects) waitsForRemoteEndpointsToDrain(r *round) func(kubeproxy.SetEntry) bool {
	tooEarly := sets.New[kubeproxy.SetEntry]()
	note := func(server *virtualServer) {
		if server.want != nil && server.want.KeepsSource() && (o.servers.withPools(server, (*virtualServer).needsMasquerade) || o.lacksChoice(server)) {
			tooEarly.Insert(SetEntries(server.want)...)
		}
	}
	for _, server := range r.batch {
		note(server)
	}
	for server := range o.servers.failing {
		note(server)
	}
	return func(e kubeproxy.SetEntry) bool {
		r.heldExemptions = r.heldExemptions || tooEarly.Has(e)
		return tooEarly.Has(e)
	}
}

// waitsForVirtualServerDeletion keeps an entry that may be the last to declare a virtual server in the kernel.
// After a crash, the next proxy could take a virtual server without such an entry for another program's, and never delete it.
func (o *sharedObjects) waitsForVirtualServerDeletion(r *round) func(kubeproxy.SetEntry) bool {
	last := sync.OnceValue(func() sets.Set[kubeproxy.SetEntry] { return o.lastDeclarations(r) })
	return func(e kubeproxy.SetEntry) bool {
		if !e.Set.Kind.Declares() || !last().Has(e) {
			return false
		}
		// A later stage of this sync may delete the virtual server, so the entry stays queued.
		t := o.sets.byID[e.Set]
		t.toRemove = append(t.toRemove, e.Entry)
		return true
	}
}

// lastDeclarations returns the entries that could declare a virtual server that may exist, and that no wanted entry declares yet.
// It looks only at the virtual servers of this sync and at those that wait for a retry.
func (o *sharedObjects) lastDeclarations(r *round) sets.Set[kubeproxy.SetEntry] {
	entries := sets.New[kubeproxy.SetEntry]()
	note := func(server *virtualServer) {
		if (server.state.exists() || server.state.unknown()) && server.key.Fwmark == 0 && !o.isDeclared(server.key) {
			entries.Insert(kubeproxy.EntriesDeclaring(server.key)...)
		}
	}
	for server := range r.servers {
		note(server)
	}
	for server := range o.servers.failing {
		note(server)
	}
	return entries
}

// isDeclared reports whether the kernel has an entry that declares a virtual server, and some plan wants that entry.
func (o *sharedObjects) isDeclared(key ipvs.Key) bool {
	return slices.ContainsFunc(kubeproxy.EntriesDeclaring(key), func(e kubeproxy.SetEntry) bool {
		t := o.sets.byID[e.Set]
		return t != nil && t.users(e.Entry) > 0 && t.state(e.Entry) == present
	})
}

// waitsForGuardAndDeclaration holds back the creations and updates for a virtual server whose guard is
// missing, and the creation of a virtual server that no ipset entry declares yet. A pool needs no entry.
func (o *sharedObjects) waitsForGuardAndDeclaration(server *virtualServer) bool {
	return o.lacksGuard(server) || !server.state.exists() && server.want.Pool == nil && !o.isDeclared(server.key)
}

// lacksGuard reports whether a virtual server has source ranges or a node selector that the kernel does not enforce yet.
func (o *sharedObjects) lacksGuard(server *virtualServer) bool {
	return o.isOpenToOutside(server) || server.want.Guarded() && (!o.sets.has(kubeproxy.EntryFor(kubeproxy.Guarded, server.key)) || o.rules == nil)
}

// waitsForGuardAndPools holds back an element that sends clients to the ClusterIP or to a pool, while the frontend's source
// ranges are not enforced. It also holds back a choice of pools until each of those pools forwards.
func (o *sharedObjects) waitsForGuardAndPools(*round) func(netfilter.Element) bool {
	return func(e netfilter.Element) bool {
		return e.Set.Forwards() && (o.lacksGuard(o.servers.byKey[e.Key]) || slices.ContainsFunc(poolsOf(e), o.servers.lacksChosenRealServer))
	}
}

// waitsForGuardedVirtualServer holds back an address in three cases: no rule hides the node's own ports
// on the address yet, one of its virtual servers lacks its guard, or none of its virtual servers exists.
func (o *sharedObjects) waitsForGuardedVirtualServer(*round) func(netip.Addr) bool {
	// By this stage, every virtual server that is missing or lacks its guard waits for a retry.
	missing := map[netip.Addr]int32{}
	unguarded := sets.New[netip.Addr]()
	for server := range o.servers.failing {
		if server.want == nil || server.want.Placement != plan.Bound {
			continue
		}
		addr := server.key.Addr.Addr()
		if !server.state.exists() {
			missing[addr]++
		}
		if (server.state.exists() || server.state.unknown()) && o.lacksGuard(server) {
			unguarded.Insert(addr)
		}
	}
	return func(addr netip.Addr) bool {
		hidesOwnPorts := o.rules != nil && o.sets.has(kubeproxy.BoundEntry(addr))
		return !hidesOwnPorts || unguarded.Has(addr) || missing[addr] == o.addresses.users(addr)
	}
}

// waitsForAddress holds back a route until its address is bound. The route alone would make the address local.
func (o *sharedObjects) waitsForAddress(*round) func(ipvs.SourceRoute) bool {
	return func(route ipvs.SourceRoute) bool { return o.addresses.state(route.Addr) != present }
}

// waitsForChosenRealServer keeps the old real servers in use while the plan has endpoints with a weight above 0,
// and the kernel forwards to none of those endpoints. It leaves a retired pool to a later stage.
func waitsForChosenRealServer(server *virtualServer) bool {
	return server.want.Retired() || server.want.RealServers().AnyChosen() &&
		!slices.ContainsFunc(server.reals, func(r realServer) bool { return r.phase != draining && r.weight > 0 })
}

// waitsForFeaturesAndChoice keeps an element that no plan wants while a feature still needs it.
// It also keeps a former choice of pools until the new choice is written.
func (o *sharedObjects) waitsForFeaturesAndChoice(r *round) func(netfilter.Element) bool {
	return func(e netfilter.Element) bool { return o.features.keep(e, r.Now) || o.keepFormerChoice(e) }
}

// waitsForRouteRemoval keeps an address whose route could not be removed.
func (o *sharedObjects) waitsForRouteRemoval(*round) func(netip.Addr) bool {
	routed := sets.New[netip.Addr]()
	for route := range o.routes.waiting.backoffs {
		if o.routes.state(route) != absent {
			routed.Insert(route.Addr)
		}
	}
	return routed.Has
}

// waitsForUnbinding keeps the entry that hides the node's own ports on an address, until the address is unbound.
func (o *sharedObjects) waitsForUnbinding(*round) func(kubeproxy.SetEntry) bool {
	return func(e kubeproxy.SetEntry) bool {
		return e.Set.Kind == kubeproxy.Bound && o.addresses.state(e.Entry.Addr) != absent
	}
}

// waitsForDeletionOrLocalEntry is waitsForVirtualServerDeletion with one more case. An external IP whose
// policy becomes Local moves to another ipset. Its old entry stays until the new entry is in, or its port would be refused.
func (o *sharedObjects) waitsForDeletionOrLocalEntry(r *round) func(kubeproxy.SetEntry) bool {
	waitsForDeletion := o.waitsForVirtualServerDeletion(r)
	return func(e kubeproxy.SetEntry) bool {
		local := o.sets.byID[kubeproxy.SetID{Kind: kubeproxy.ExternalIPLocal, IPv6: e.Set.IPv6}]
		return waitsForDeletion(e) || e.Set.Kind == kubeproxy.ExternalIP && local.records[e.Entry].needsAdding()
	}
}

// waitsForFormerRealServers keeps a guard while its virtual server waits to be deleted, or may still send
// new connections to an endpoint that the plan no longer uses. The guard may be what protects that endpoint.
func (o *sharedObjects) waitsForFormerRealServers(*round) func(kubeproxy.SetEntry) bool {
	return func(e kubeproxy.SetEntry) bool {
		server := o.servers.byKey[keyOfEntry(e.Entry)]
		return server != nil && (server.want == nil || o.servers.withPools(server, (*virtualServer).mayUseUnchosen) || o.lacksChoice(server))
	}
}

// waitsForGuardRemoval keeps the admitted clients of an unwanted guard that is still in the kernel. That guard would otherwise drop them.
func (o *sharedObjects) waitsForGuardRemoval(*round) func(kubeproxy.SetEntry) bool {
	return func(e kubeproxy.SetEntry) bool {
		key := keyOfEntry(e.Entry)
		guard := kubeproxy.EntryFor(kubeproxy.Guarded, key)
		entry := o.sets.byID[guard.Set].records[guard.Entry]
		element := o.elements.state(netfilter.Element{Set: netfilter.Guarded, Key: key})
		return entry.users == 0 && (entry.state != absent || element != absent)
	}
}

func keyOfEntry(entry ipset.Entry) ipvs.Key {
	return keyOf(entry.Addr, entry.Port, ipvs.Protocol(entry.Protocol))
}
