package xtables

import (
	"slices"

	"golang.org/x/sys/unix"
)

// The built-in chains that may get our jump.
const (
	Input   = "INPUT"
	Forward = "FORWARD"
)

// builtins are the names of the built-in chains, by their hooks. A table has some of them.
var builtins = map[int]string{
	unix.NF_INET_PRE_ROUTING:  "PREROUTING",
	unix.NF_INET_LOCAL_IN:     Input,
	unix.NF_INET_FORWARD:      Forward,
	unix.NF_INET_LOCAL_OUT:    "OUTPUT",
	unix.NF_INET_POST_ROUTING: "POSTROUTING",
}

// filter is a decoded table, most often the filter table. It has no entries if there is none.
type filter struct {
	table
	entries []entry
}

func (f family) readFilter() (filter, error) { return f.readTable("filter") }

func (f family) readTable(name string) (filter, error) {
	if !f.has(name) {
		return filter{}, nil
	}
	t, err := f.read(name)
	if err != nil {
		return filter{}, err
	}
	return t.decodeFilter()
}

func (t table) decodeFilter() (filter, error) {
	entries, err := t.family.decodeEntries(t.raw)
	if err != nil {
		return filter{}, err
	}
	found := filter{t, entries}
	return found, found.nameChains()
}

// nameChains notes the chain that each entry is in and leads to, after which entries may move.
func (t filter) nameChains() error {
	starts := map[int]string{}
	for hook, chain := range builtins {
		if t.info.ValidHooks&(1<<hook) != 0 {
			starts[int(t.info.HookEntry[hook])] = chain
		}
	}
	chain := ""
	for i, e := range t.entries {
		if e.isHead() {
			chain = cString(e.target.data)
		} else if builtin, ok := starts[e.offset]; ok {
			chain = builtin
		}
		t.entries[i].chain = chain
	}
	for i, e := range t.entries {
		if verdict, _ := e.verdict(); e.leadsOn() && verdict != e.offset+len(e.raw) {
			to, found := t.find(verdict)
			if !found {
				return errMalformed
			}
			t.entries[i].jumpsTo = t.entries[to].chain
		}
	}
	return nil
}

func (t filter) find(offset int) (index int, found bool) {
	return slices.BinarySearchFunc(t.entries, offset, func(e entry, offset int) int { return e.offset - offset })
}

func (t filter) without(unwanted func(entry) bool) []entry {
	return slices.DeleteFunc(slices.Clone(t.entries), unwanted)
}

// startOf returns the index of a chain's first entry, or -1 if there is no such chain.
func startOf(entries []entry, chain string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.chain == chain })
}

// rulesOf returns a chain's entries but for the last, which is its policy or its return.
func rulesOf(entries []entry, chain string) []entry {
	start := startOf(entries, chain)
	if start < 0 {
		return nil
	}
	end := start
	for end+1 < len(entries) && entries[end+1].chain == chain {
		end++
	}
	return entries[start:end]
}

func (f family) editFilter(edit func(filter) ([]entry, error)) error {
	return f.editTable("filter", edit)
}

// editTable replaces a table, if it exists, with the entries that edit makes of it.
func (f family) editTable(name string, edit func(filter) ([]entry, error)) error {
	return withLock(func() error {
		t, err := f.readTable(name)
		if err != nil || len(t.entries) == 0 {
			return err
		}
		entries, err := edit(t)
		if err != nil {
			return err
		}
		return t.rewrite(entries)
	})
}
