package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// setTable counts the entries of one ipset.
type setTable struct {
	*countedTable[ipset.Entry]
	id kubeproxy.SetID
}

// setTables has a table for each ipset. Its list and its map never change.
type setTables struct {
	all  []*setTable
	byID map[kubeproxy.SetID]*setTable
}

func newSetTables(kernel Kernel, ipv6 bool) setTables {
	s := setTables{byID: map[kubeproxy.SetID]*setTable{}}
	for _, id := range kubeproxy.Sets(ipv6) {
		t := &setTable{countedTable: newCountedTable(kernel.entryTable(id.Set())), id: id}
		s.all = append(s.all, t)
		s.byID[id] = t
	}
	return s
}

// ofKinds returns the tables of some kinds of ipset, in both families.
func (s setTables) ofKinds(kinds []kubeproxy.SetKind) []*setTable {
	return slices.DeleteFunc(slices.Clone(s.all), func(t *setTable) bool { return !slices.Contains(kinds, t.id.Kind) })
}

func (s setTables) count(entries []kubeproxy.SetEntry, change int32) {
	for _, e := range entries {
		s.byID[e.Set].count(e.Entry, change)
	}
}

func (s setTables) has(e kubeproxy.SetEntry) bool { return s.byID[e.Set].state(e.Entry) == present }

// settled reports whether no entry waits for a retry, apart from entries whose backoff has grown to longestRetryWait.
func (s setTables) settled() bool {
	for _, t := range s.all {
		for _, b := range t.waiting.backoffs {
			if b.wait < longestRetryWait {
				return false
			}
		}
	}
	return true
}
