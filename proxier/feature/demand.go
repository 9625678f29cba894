package feature

import (
	"maps"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Demand says which parts of a feature's rules must be in the kernel. K names a part, such as the rules of one IP family.
//
// A part is needed from the sync that plans its first frontend. It stays until no virtual server can serve an earlier plan any
// more. Otherwise the loop would write elements to a set that is gone, or a frontend would be open before its turn.
type Demand[K comparable] map[K]int

// Keep makes a part needed until the first sync has been written. It is for what an earlier proxy has left in the kernel.
func (d Demand[K]) Keep(part K) { d[part] += 0 }

// Needs reports whether a part must be in the kernel.
func (d Demand[K]) Needs(part K) bool {
	_, needed := d[part]
	return needed
}

// Count takes note of a sync's plans. partsOf returns the parts that a frontend needs. Call Count from BeforeWrites.
func (d Demand[K]) Count(sync *Sync, partsOf func(*plan.Frontend) []K) {
	count := func(of *plan.Plan, change int) {
		for i := range of.Frontends {
			for _, part := range partsOf(&of.Frontends[i]) {
				d[part] += change
			}
		}
	}
	for _, change := range sync.Planned {
		count(change.New, 1)
		count(change.Old, -1)
	}
}

// Release forgets the parts that are no longer needed, and asks for a sync that removes them. Call it from AfterWrites.
func (d Demand[K]) Release(sync *Sync) {
	if sync.HasBacklog {
		return
	}
	before := len(d)
	maps.DeleteFunc(d, func(_ K, frontends int) bool { return frontends == 0 })
	sync.Again = sync.Again || len(d) < before
}

// Sets reads our nftables sets. A feature's Start uses it to see what an earlier proxy has left.
type Sets interface {
	// ElementsIn lists the elements of one set in one family. A missing table or set has none.
	ElementsIn(f nft.Family, set netfilter.Set) ([]netfilter.Element, error)
}

// KeepFamiliesIn calls Keep for each IP family in which an earlier proxy has left elements in the set.
func KeepFamiliesIn(demand Demand[nft.Family], kernel Sets, set netfilter.Set, withIPv6 bool) error {
	for _, family := range nft.Families(withIPv6) {
		elements, err := kernel.ElementsIn(family, set)
		if err != nil {
			return err
		}
		if len(elements) > 0 {
			demand.Keep(family)
		}
	}
	return nil
}

// CountFamilies is Count for a feature whose parts are the IP families. usesFeature selects the frontends that need their family's rules.
func CountFamilies(demand Demand[nft.Family], sync *Sync, usesFeature func(*plan.Frontend) bool) {
	demand.Count(sync, func(frontend *plan.Frontend) []nft.Family {
		if !usesFeature(frontend) {
			return nil
		}
		return []nft.Family{nft.FamilyOf(frontend.Key.Addr.Addr())}
	})
}
