package xtables

import (
	"errors"
	"fmt"
	"slices"
)

// RemoveChains removes the unwanted chains from the tables nat, filter and mangle, with the jumps to them.
// A chain named in ifUnused stays while a rule outside the removed chains leads to it.
// The lock is taken only if there is something to remove.
func RemoveChains(unwanted func(table, chain string) bool, ifUnused string) error {
	var errs []error
	for _, f := range families {
		for _, name := range []string{"nat", "filter", "mangle"} {
			remove := func(t filter) ([]entry, error) {
				return t.withoutChains(func(chain string) bool { return unwanted(name, chain) }, ifUnused), nil
			}
			t, err := f.readTable(name)
			if left, _ := remove(t); err == nil && len(left) < len(t.entries) {
				err = f.editTable(name, remove)
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("remove chains from table %s of %s: %w", name, f.program, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (t filter) withoutChains(unwanted func(chain string) bool, ifUnused string) []entry {
	inUse := slices.ContainsFunc(t.entries, func(e entry) bool { return e.jumpsTo == ifUnused && !unwanted(e.chain) })
	goes := func(chain string) bool { return chain != "" && unwanted(chain) && (chain != ifUnused || !inUse) }
	return t.without(func(e entry) bool { return goes(e.chain) || goes(e.jumpsTo) })
}

// HasLock reports whether the node's lock is there, without which no legacy table is written.
func HasLock() bool { return !IsNoLock(checkLock()) }
