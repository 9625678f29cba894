package xtables

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	builtinInput   = "INPUT"
	builtinForward = "FORWARD"
)

// builtins are the names of the built-in chains, by their hooks. A table has some of them.
var builtins = map[int]string{
	unix.NF_INET_PRE_ROUTING:  "PREROUTING",
	unix.NF_INET_LOCAL_IN:     builtinInput,
	unix.NF_INET_FORWARD:      builtinForward,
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

// startOf returns the index of a built-in chain's first entry. It always has one: its policy.
func startOf(entries []entry, builtin string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.chain == builtin })
}

// rulesOf returns a built-in chain's entries but for its policy, which comes next.
func rulesOf(entries []entry, builtin string) []entry {
	rest := entries[startOf(entries, builtin):]
	return rest[:slices.IndexFunc(rest, func(e entry) bool { return e.chain != builtin })-1]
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

// RemoveAccepts removes all that EnsureAccepts and EnsureInput added.
func RemoveAccepts() error {
	added := func(e entry) bool { return ours(e) || forInput(e) }
	var errs []error
	for _, f := range families {
		t, err := f.readFilter()
		if err == nil && slices.ContainsFunc(t.entries, added) {
			err = f.editFilter(func(t filter) ([]entry, error) { return t.without(added), nil })
		}
		if err != nil {
			errs = append(errs, f.notRemoved(err, append([]string{ourComment}, inputChains...)))
		}
	}
	return errors.Join(errs...)
}

// notRemoved is the error for rules of ours that stay, and that have one of the words.
func (f family) notRemoved(cause error, words []string) error {
	return fmt.Errorf("remove our accepts from %[1]s: %[2]w; mend that, or remove them with: "+
		"%[1]s-save -c -t filter | grep -vE '%[3]s' | %[1]s-restore -c", f.program, cause, strings.Join(words, "|"))
}
