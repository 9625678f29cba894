package proxier

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// setTable counts the entries of one ipset.
type setTable struct {
	*refCounts[ipset.Entry]
	id  kubeproxy.SetID
	set ipset.Set
}

// setTables has a table for each ipset.
type setTables struct {
	ordered []*setTable // by kind, which is the order for adding
	byID    map[kubeproxy.SetID]*setTable
}

func newSetTables(ipv6 bool) setTables {
	s := setTables{byID: map[kubeproxy.SetID]*setTable{}}
	for _, id := range kubeproxy.Sets(ipv6) {
		table := &setTable{refCounts: newRefCounts[ipset.Entry](metrics.Sets), id: id, set: id.Set()}
		s.ordered = append(s.ordered, table)
		s.byID[id] = table
	}
	return s
}

func (s setTables) count(entries []kubeproxy.SetEntry, change int32) {
	for _, e := range entries {
		s.byID[e.Set].count(e.Entry, change)
	}
}

func (s setTables) has(e kubeproxy.SetEntry) bool { return s.byID[e.Set].state(e.Entry) == present }

func (s setTables) requeue(by time.Time) {
	for _, table := range s.ordered {
		table.requeue(by)
	}
}

// settled reports whether no entry waits, except those that seem to fail for good.
func (s setTables) settled() bool {
	for _, table := range s.ordered {
		for _, b := range table.waiting.backoffs {
			if b.wait < longestRetryWait {
				return false
			}
		}
	}
	return true
}

// addSetEntries adds the wanted entries. It holds back, and reports, those that would
// end masquerading on one of the servers, or on one that waits for a retry, while it
// still forwards to other nodes.
func (o *sharedObjects) addSetEntries(r *round, servers []*virtualServer) (heldBack bool) {
	tooEarly := map[kubeproxy.SetEntry]bool{}
	note := func(server *virtualServer) {
		if server.want != nil && server.want.KeepsSource() && server.needsMasquerade() {
			for _, entry := range SetEntries(server.want) {
				tooEarly[entry] = entry.Set.Kind.KeepsSource()
			}
		}
	}
	if slices.ContainsFunc(o.sets.ordered, func(table *setTable) bool { return table.id.Kind.KeepsSource() && len(table.toAdd) > 0 }) {
		for _, server := range servers {
			note(server)
		}
		for server := range o.servers.retries.backoffs {
			note(server)
		}
	}
	for _, table := range o.sets.ordered {
		o.writeSetEntries(r, table, table.additions(func(entry ipset.Entry) bool {
			hold := tooEarly[kubeproxy.SetEntry{Set: table.id, Entry: entry}]
			heldBack = heldBack || hold
			return hold
		}), present)
	}
	return heldBack
}

// removeSetEntries removes the unwanted entries of some kinds of set.
func (o *sharedObjects) removeSetEntries(r *round, ofKind func(kubeproxy.SetKind) bool) {
	lastDeclarations := sync.OnceValue(func() map[kubeproxy.SetEntry]bool { return o.lastDeclarations(r) })
	for _, table := range slices.Backward(o.sets.ordered) {
		if !ofKind(table.id.Kind) {
			continue
		}
		var declaring []ipset.Entry
		entries := table.removals(func(e ipset.Entry) bool {
			if table.id.Kind.Declares() && lastDeclarations()[kubeproxy.SetEntry{Set: table.id, Entry: e}] {
				declaring = append(declaring, e)
				return true
			}
			return o.stillProtects(table.id.Kind, e)
		})
		o.writeSetEntries(r, table, entries, absent)
		table.toRemove = append(table.toRemove, declaring...) // this sync may yet delete their virtual servers
	}
}

// stillProtects reports whether an unwanted entry must stay, because what it protects could not be removed.
func (o *sharedObjects) stillProtects(kind kubeproxy.SetKind, entry ipset.Entry) bool {
	switch kind {
	case kubeproxy.Bound:
		return o.addresses.state(entry.Addr) != absent
	case kubeproxy.Guarded:
		server := o.servers.byKey[keyOf(entry.Addr, entry.Port, ipvs.Protocol(entry.Protocol))]
		return server != nil && (server.want == nil || server.mayUseUnchosen())
	case kubeproxy.ExternalIP:
		// Until its Local twin is in, this is all that declares the port.
		twin := o.sets.byID[kubeproxy.SetID{Kind: kubeproxy.ExternalIPLocal, IPv6: entry.Addr.Is6()}]
		return twin.users(entry) > 0 && twin.state(entry) != present
	case kubeproxy.SourceCIDR, kubeproxy.SourceIP:
		// A guard that outstays its Service's wish must not shut out the clients that it admitted.
		guard := o.sets.byID[kubeproxy.SetID{Kind: kubeproxy.Guarded, IPv6: entry.Addr.Is6()}]
		entry.Source = netip.Prefix{}
		element := netfilter.Element{Set: netfilter.Guarded, Key: keyOf(entry.Addr, entry.Port, ipvs.Protocol(entry.Protocol))}
		return guard.users(entry) == 0 && (guard.state(entry) != absent || o.elements.state(element) != absent)
	default:
		return false
	}
}

func (o *sharedObjects) writeSetEntries(r *round, table *setTable, entries []ipset.Entry, to presence) {
	table.write(r, entries, to, func(entries []ipset.Entry) []error {
		ops := make([]ipset.Op, len(entries))
		for i, entry := range entries {
			ops[i] = ipset.Op{Set: table.set, Entry: entry, Delete: to == absent}
		}
		return o.kernel.Sets.Apply(ops)
	})
}
