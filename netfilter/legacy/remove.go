package legacy

import (
	"errors"
	"fmt"
	"slices"
)

// RemoveChains removes the unwanted chains from the tables nat, filter and mangle, with the jumps to them.
// A chain named in ifUnused stays while a rule outside the removed chains leads to it.
// The xtables lock is taken only if there is something to remove.
func RemoveChains(unwanted func(table, chain string) bool, ifUnused string) error {
	var errs []error
	for _, f := range Families {
		for _, name := range []string{"nat", "filter", "mangle"} {
			remove := func(t Table) []Entry {
				return t.withoutChains(func(chain string) bool { return unwanted(name, chain) }, ifUnused)
			}
			t, err := f.ReadTable(name)
			if err == nil && len(remove(t)) < len(t.Entries) {
				err = f.EditTable(name, remove)
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("remove chains from table %s of %s: %w", name, f.Program, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (t Table) withoutChains(unwanted func(chain string) bool, ifUnused string) []Entry {
	inUse := slices.ContainsFunc(t.Entries, func(e Entry) bool { return e.JumpsTo == ifUnused && !unwanted(e.Chain) })
	goes := func(chain string) bool { return chain != "" && unwanted(chain) && (chain != ifUnused || !inUse) }
	return t.Without(func(e Entry) bool { return goes(e.Chain) || goes(e.JumpsTo) })
}

// HasLock reports whether the node's xtables lock file is mounted. Without that file, no legacy table is written.
func HasLock() bool { return !IsNoLock(CheckLock()) }
