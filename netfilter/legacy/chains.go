package legacy

import (
	"slices"

	"golang.org/x/sys/unix"
)

// builtins are the names of the built-in chains, by their hooks. A table has some of them.
var builtins = map[int]string{
	unix.NF_INET_PRE_ROUTING:  "PREROUTING",
	unix.NF_INET_LOCAL_IN:     "INPUT",
	unix.NF_INET_FORWARD:      "FORWARD",
	unix.NF_INET_LOCAL_OUT:    "OUTPUT",
	unix.NF_INET_POST_ROUTING: "POSTROUTING",
}

// Table is a decoded table. It has no entries if the kernel has no such table.
type Table struct {
	rawTable
	Entries []Entry
}

// ReadTable reads and decodes a table. It does not create a table that is missing.
func (f Family) ReadTable(name string) (Table, error) {
	if !f.has(name) {
		return Table{}, nil
	}
	t, err := f.read(name)
	if err != nil {
		return Table{}, err
	}
	return t.decode()
}

func (t rawTable) decode() (Table, error) {
	entries, err := t.Family.decodeEntries(t.raw)
	if err != nil {
		return Table{rawTable: t}, err
	}
	found := Table{t, entries}
	return found, found.nameChains()
}

// nameChains fills in Chain and JumpsTo of each entry. After that an entry can move, although the kernel jumps by offset.
func (t Table) nameChains() error {
	starts := map[int]string{}
	for hook, chain := range builtins {
		if t.info.ValidHooks&(1<<hook) != 0 {
			starts[int(t.info.HookEntry[hook])] = chain
		}
	}
	chain := ""
	for i, e := range t.Entries {
		if e.IsHead() {
			chain = cString(e.Target.Data)
		} else if builtin, ok := starts[e.offset]; ok {
			chain = builtin
		}
		t.Entries[i].Chain = chain
	}
	for i, e := range t.Entries {
		if verdict, _ := e.Verdict(); e.LeadsOn() && verdict != e.offset+len(e.Raw) {
			to, found := t.find(verdict)
			if !found {
				return errMalformed
			}
			t.Entries[i].JumpsTo = t.Entries[to].Chain
		}
	}
	return nil
}

func (t Table) find(offset int) (index int, found bool) {
	return slices.BinarySearchFunc(t.Entries, offset, func(e Entry, offset int) int { return e.offset - offset })
}

// Without returns a copy of the table's entries that lacks the unwanted ones.
func (t Table) Without(unwanted func(Entry) bool) []Entry {
	return slices.DeleteFunc(slices.Clone(t.Entries), unwanted)
}

// StartOf returns the index of a chain's first entry, or -1 if there is no such chain.
func StartOf(entries []Entry, chain string) int {
	return slices.IndexFunc(entries, func(e Entry) bool { return e.Chain == chain })
}

// RulesOf returns a chain's entries but for the last, which is its policy or its return.
// For a chain that is not built in, the first entry is the chain's head, and no rule.
func RulesOf(entries []Entry, chain string) []Entry {
	start := StartOf(entries, chain)
	if start < 0 {
		return nil
	}
	end := start
	for end+1 < len(entries) && entries[end+1].Chain == chain {
		end++
	}
	return entries[start:end]
}

// EditTable replaces a table, if it exists, with the entries that edit returns for it. It holds the xtables lock
// from the read to the write. The entries that stay keep their counters.
func (f Family) EditTable(name string, edit func(Table) []Entry) error {
	return WithLock(func() error {
		t, err := f.ReadTable(name)
		if err != nil || len(t.Entries) == 0 {
			return err
		}
		return t.rewrite(edit(t))
	})
}

// Decode decodes the entries of a table that has no built-in chain.
func (f Family) Decode(raw []byte) (Table, error) { return rawTable{Family: f, raw: raw}.decode() }
