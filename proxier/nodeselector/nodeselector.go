// Package nodeselector drops a Service's outside clients on a node that the Service's node selector leaves out.
// Package plan decides which frontends (a Service's address, port and protocol) are unexposed, and which clients are
// inside the cluster. docs/exposure.md is the manual.
package nodeselector

import (
	"context"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Feature has rules and sets in an IP family only while a frontend of that family is unexposed.
type Feature struct {
	feature.Base
	sets     feature.Sets
	loop     feature.Loop
	demand   feature.Demand[nft.Family]
	families []*family
}

// family is what one IP family has in the set Inside.
type family struct {
	nft.Family
	// inside holds the elements that were asked for through CountElement. They were computed from the plan.Node insideOf.
	inside   []netfilter.Element
	insideOf *plan.Node
	// lengths covers those elements, and an earlier proxy's elements until the other nodes have been listed.
	lengths netfilter.PrefixLengths
}

// New returns the Feature. withIPv6 is set if the kernel can proxy that family too.
func New(sets feature.Sets, withIPv6 bool) *Feature {
	f := &Feature{sets: sets, demand: feature.Demand[nft.Family]{}}
	for _, ip := range nft.Families(withIPv6) {
		f.families = append(f.families, &family{Family: ip})
	}
	return f
}

// Start keeps an earlier proxy's rules, so that a restart neither opens a frontend nor shuts a node out.
func (f *Feature) Start(_ context.Context, loop feature.Loop) error {
	f.loop = loop
	for _, family := range f.families {
		unexposed, err := f.sets.ElementsIn(family.Family, Unexposed)
		if err != nil {
			return err
		}
		if len(unexposed) == 0 {
			continue
		}
		inside, err := f.sets.ElementsIn(family.Family, Inside)
		if err != nil {
			return err
		}
		f.demand.Keep(family.Family)
		family.addLengths(inside)
	}
	return nil
}

// AppendElements implements feature.Feature.
func (*Feature) AppendElements(elements []netfilter.Element, frontend *plan.Frontend) []netfilter.Element {
	if !frontend.Unexposed {
		return elements
	}
	return append(elements, netfilter.Element{Set: Unexposed, Key: frontend.Key})
}

// Keeps keeps the addresses of nodes and pods that an earlier proxy has left, until the other nodes have been listed.
func (f *Feature) Keeps(element netfilter.Element, _ time.Time) bool {
	return element.Set == Inside && !f.loop.Node().Peers.Known && f.demand.Needs(nft.FamilyOf(element.Key.Addr.Addr()))
}

// BeforeWrites turns a family's rules on when the first plan needs them, and updates the set Inside.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	feature.CountFamilies(f.demand, sync, func(frontend *plan.Frontend) bool { return frontend.Unexposed })
	for _, family := range f.families {
		var node *plan.Node
		if f.demand.Needs(family.Family) {
			node = f.loop.Node()
		}
		if node != family.insideOf {
			family.countInside(f.loop, node)
		}
	}
}

// countInside makes the set Inside hold the ranges of the nodes and pods that node knows. With a nil node it asks for none.
func (f *family) countInside(loop feature.Loop, node *plan.Node) {
	old := f.inside
	f.inside = nil
	f.insideOf = node
	if node != nil {
		for _, sources := range node.InsideRanges(f.Family == nft.IPv6) {
			unspecified := netip.PrefixFrom(sources.Addr(), 0).Masked().Addr()
			f.inside = append(f.inside, netfilter.SourceRangeElement(Inside, unspecified, sources))
		}
	}
	for _, element := range f.inside {
		loop.CountElement(element, 1)
	}
	for _, element := range old {
		loop.CountElement(element, -1)
	}
	if node == nil || node.Peers.Known {
		f.lengths = netfilter.PrefixLengths{}
	}
	f.addLengths(f.inside)
}

func (f *family) addLengths(elements []netfilter.Element) {
	for _, element := range elements {
		f.lengths[element.SourceRange().Bits()] = true
	}
}

// Rules returns nil while no frontend is unexposed.
func (f *Feature) Rules() netfilter.Extension {
	if len(f.demand) == 0 {
		return nil
	}
	var all rules
	for _, family := range f.families {
		*all.Of(family.Family == nft.IPv6) = familyRules{on: f.demand.Needs(family.Family), inside: family.lengths}
	}
	return all
}

// AfterWrites has the next sync remove the rules that are no longer needed.
func (f *Feature) AfterWrites(sync *feature.Sync) { f.demand.Release(sync) }
