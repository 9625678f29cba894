package proxier

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// This file tells countedTable how to read and write each kind of object that Services share. A new kind needs
// a function here, a field in sharedObjects, and its lines in writeStages.

func (k Kernel) entryTable(set ipset.Set) kernelTable[ipset.Entry] {
	apply := func(entries []ipset.Entry, deletes bool) []error {
		ops := make([]ipset.Op, len(entries))
		for i, entry := range entries {
			ops[i] = ipset.Op{Set: set, Entry: entry, Delete: deletes}
		}
		return k.Sets.Apply(ops)
	}
	return kernelTable[ipset.Entry]{
		part:     metrics.Sets,
		list:     func() ([]ipset.Entry, error) { return k.Sets.Entries(set) },
		add:      func(entries []ipset.Entry) []error { return apply(entries, false) },
		remove:   func(entries []ipset.Entry) []error { return apply(entries, true) },
		size:     func() (int, error) { return k.Sets.Size(set) },
		contains: func(entry ipset.Entry) (bool, error) { return k.Sets.Contains(set, entry) },
		// mtype_list in ip_set_hash_gen.h resumes at a hash bucket, not at a count of entries.
		listIsStable: true,
	}
}

func (k Kernel) elementTable(ipv6 bool) kernelTable[netfilter.Element] {
	return kernelTable[netfilter.Element]{
		part:   metrics.Rules,
		list:   func() ([]netfilter.Element, error) { return k.Rules.Elements(ipv6) },
		add:    k.Rules.Add,
		remove: k.Rules.Remove,
		// The table ipvs-proxy-guard, which outlives "nft flush ruleset", has these elements too.
		hasCopy: func(e netfilter.Element) bool { return e.Set == netfilter.Guarded },
	}
}

func (k Kernel) addressTable() kernelTable[netip.Addr] {
	return kernelTable[netip.Addr]{part: metrics.Addresses, list: k.Device.Addresses, add: k.Device.Bind, remove: k.Device.Unbind}
}

func (k Kernel) routeTable() kernelTable[ipvs.SourceRoute] {
	return kernelTable[ipvs.SourceRoute]{
		part: metrics.Addresses, list: k.Device.SourceRoutes, add: k.Device.AddSourceRoutes, remove: k.Device.RemoveSourceRoutes,
	}
}
