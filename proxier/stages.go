package proxier

import (
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// writeStages returns the order of a sync's writes. It is the proxier's central invariant: whichever write
// fails, and wherever the process is killed, no packet sees half a Service.
//
// The stages run from top to bottom. Most lines also name what an object waits for, in case a write above has failed.
// An object that must wait is held back: it is not written now, and is tried again with the next retry.
// stages_waits.go has those conditions.
func writeStages(o *sharedObjects, servers *serverTable, ports *sharedPorts) []stage {
	return []stage{
		// An outgoing connection that draws a virtual server's port would lose its replies to IPVS.
		{write: ports.reserveChanges},
		// A guard is the ipset entry that makes the rules drop all clients outside a frontend's source ranges.
		// So the entries for the admitted clients are added before the guard.
		o.addEntries(admittedClients, waitsForNothing),
		o.addEntries(guards, waitsForNothing),
		o.addEntries(declarations, waitsForNothing),
		// An endpoint on another node can answer only a masqueraded client. So masquerading
		// starts before such an endpoint is added, and ends only after the endpoint has been drained.
		o.addEntries(masqueradeExemptions, o.waitsForRemoteEndpointsToDrain),
		o.addEntries(otherEntries, waitsForNothing),
		o.removeEntries(masqueradeExemptions, o.waitsForVirtualServerDeletion),

		o.closingStage(present),
		servers.addChosenStage(o.waitsForGuardAndDeclaration),
		addStage(o.elements, o.waitsForGuardAndPools),
		// Binding an address is what sends its packets to IPVS.
		addStage(o.addresses, o.waitsForGuardedVirtualServer),
		{write: o.allowFragments},
		addStage(o.routes, o.waitsForAddress),
		servers.drainStage(waitsForChosenRealServer),
		o.addHeldEntries(masqueradeExemptions, o.waitsForRemoteEndpointsToDrain),

		{write: o.removeOtherElements, removes: true},
		{write: servers.drainStage(o.waitsUnlessUnchosenPool).write, removes: true},
		removeStage(o.routes, waitsForNothing),
		removeStage(o.addresses, o.waitsForRouteRemoval),
		servers.deleteOrphansStage(o.waitsForFormerChoice),
		o.closingStage(absent),
		o.removeEntries(otherEntries, o.waitsForUnbinding),
		o.removeEntries(masqueradeExemptions, o.waitsForVirtualServerDeletion),
		o.removeEntries(declarations, o.waitsForDeletionOrLocalEntry),
		o.removeEntries(guards, o.waitsForFormerRealServers),
		o.removeEntries(admittedClients, o.waitsForGuardRemoval),
	}
}

// The kinds of ipset, grouped by the stage that writes them.
var (
	admittedClients = []kubeproxy.SetKind{kubeproxy.SourceCIDR, kubeproxy.SourceIP}
	guards          = []kubeproxy.SetKind{kubeproxy.Guarded}
	// declarations show that a virtual server is a Service's, and not another program's.
	declarations = []kubeproxy.SetKind{
		kubeproxy.ClusterIP, kubeproxy.ExternalIP, kubeproxy.LoadBalancer, kubeproxy.NodePortTCP, kubeproxy.NodePortUDP, kubeproxy.NodePortSCTP,
	}
	// masqueradeExemptions turn masquerading off for a frontend.
	masqueradeExemptions = []kubeproxy.SetKind{
		kubeproxy.ExternalIPLocal, kubeproxy.LoadBalancerLocal, kubeproxy.NodePortLocalTCP, kubeproxy.NodePortLocalUDP, kubeproxy.NodePortLocalSCTP,
	}
	otherEntries = []kubeproxy.SetKind{kubeproxy.Hairpin, kubeproxy.HealthCheck, kubeproxy.Bound}
)

// stage is one step of a sync's writes.
type stage struct {
	write func(*round)
	// removes is set if the stage removes what no plan wants. That is safe only once every Service has been planned.
	removes bool
}

// condition says which objects of a stage must wait. A stage that has work calls it once, and asks the result about each object.
type condition[K any] func(*round) (mustWait func(K) bool)

func waitsForNothing[K any](*round) func(K) bool {
	return func(K) bool { return false }
}

func addStage[K object](t *countedTable[K], waits condition[K]) stage {
	return tableStage(t, present, waits)
}

func removeStage[K object](t *countedTable[K], waits condition[K]) stage {
	return tableStage(t, absent, waits)
}

func tableStage[K object](t *countedTable[K], to presence, waits condition[K]) stage {
	write := func(r *round) {
		if len(*t.queue(to)) > 0 {
			t.writeQueued(r, to, waits(r))
		}
	}
	return stage{write: write, removes: to == absent}
}

func (o *sharedObjects) addEntries(kinds []kubeproxy.SetKind, waits condition[kubeproxy.SetEntry]) stage {
	return entriesStage(o.sets.ofKinds(kinds), present, waits)
}

func (o *sharedObjects) removeEntries(kinds []kubeproxy.SetKind, waits condition[kubeproxy.SetEntry]) stage {
	tables := o.sets.ofKinds(kinds)
	slices.Reverse(tables)
	return entriesStage(tables, absent, waits)
}

// addHeldEntries returns a stage that tries again the entries that were held back. The stage does so only if this sync
// has held back an entry that turns masquerading off.
func (o *sharedObjects) addHeldEntries(kinds []kubeproxy.SetKind, waits condition[kubeproxy.SetEntry]) stage {
	tables := o.sets.ofKinds(kinds)
	again := entriesStage(tables, present, waits)
	return stage{write: func(r *round) {
		if !r.heldExemptions {
			return
		}
		for _, t := range tables {
			t.requeue(time.Time{})
		}
		again.write(r)
	}}
}

// entriesStage is tableStage for several ipsets, which share one call of the condition.
func entriesStage(tables []*setTable, to presence, waits condition[kubeproxy.SetEntry]) stage {
	write := func(r *round) {
		var mustWait func(kubeproxy.SetEntry) bool
		for _, t := range tables {
			if len(*t.queue(to)) == 0 {
				continue
			}
			if mustWait == nil {
				mustWait = waits(r)
			}
			t.writeQueued(r, to, func(entry ipset.Entry) bool { return mustWait(kubeproxy.SetEntry{Set: t.id, Entry: entry}) })
		}
	}
	return stage{write: write, removes: to == absent}
}
