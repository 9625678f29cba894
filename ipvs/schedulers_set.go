package ipvs

import (
	"slices"
)

// SchedulerSet is a set of schedulers, with one bit for each entry of [Schedulers].
type SchedulerSet uint32

// With returns the set with the named scheduler added. It ignores a name that is not in [Schedulers].
func (s SchedulerSet) With(name string) SchedulerSet {
	if i := slices.Index(Schedulers, name); i >= 0 {
		s |= 1 << i
	}
	return s
}

// Has reports whether a scheduler is in the set.
func (s SchedulerSet) Has(name string) bool { return s&SchedulerSet(0).With(name) != 0 }
