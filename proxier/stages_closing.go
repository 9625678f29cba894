package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// Most nftables elements are added after their virtual server, and removed before it. The elements of a set that closes
// frontends to some clients (netfilter.SetSpec.Closes) go the other way round, like a guard.

// closingStage returns a stage that adds or removes the queued elements of the closing sets, and no others.
func (o *sharedObjects) closingStage(to presence) stage {
	write := func(r *round) {
		o.writeElementsOf(r, to, func(e netfilter.Element) bool { return e.Set.Closes() })
	}
	return stage{write: write, removes: to == absent}
}

// removeOtherElements is the stage that removes the queued elements of all other sets.
func (o *sharedObjects) removeOtherElements(r *round) {
	o.writeElementsOf(r, absent, func(e netfilter.Element) bool { return !e.Set.Closes() })
}

// writeElementsOf writes the queued elements that are selected, and leaves the rest in their queue.
// A removal waits while a feature needs the element.
func (o *sharedObjects) writeElementsOf(r *round, to presence, selected func(netfilter.Element) bool) {
	queue := o.elements.queue(to)
	if !slices.ContainsFunc(*queue, selected) {
		return
	}
	rest := slices.DeleteFunc(slices.Clone(*queue), selected)
	*queue = slices.DeleteFunc(*queue, func(e netfilter.Element) bool { return !selected(e) })
	o.elements.writeQueued(r, to, func(e netfilter.Element) bool { return to == absent && o.waitsForFeaturesAndChoice(r)(e) })
	*queue = append(*queue, rest...)
}

// isOpenToOutside reports whether a virtual server is unexposed, and the kernel does not drop its outside clients yet.
func (o *sharedObjects) isOpenToOutside(server *virtualServer) bool {
	if !server.want.Unexposed {
		return false
	}
	marker := entryWithSource(kubeproxy.Hairpin, server.key, hostPrefix(server.key.Addr.Addr()))
	return o.rules == nil || !o.sets.has(marker) || slices.ContainsFunc(o.features.elementsOf(server.want), func(e netfilter.Element) bool {
		return e.Set.Closes() && o.elements.state(e) != present
	})
}
