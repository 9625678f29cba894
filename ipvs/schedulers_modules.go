package ipvs

import (
	"errors"
	"slices"
)

// SchedulerSet holds some of [Schedulers].
type SchedulerSet uint32

// With returns the set with one more scheduler.
func (s SchedulerSet) With(name string) SchedulerSet {
	if i := slices.Index(Schedulers, name); i >= 0 {
		s |= 1 << i
	}
	return s
}

// Has reports whether a scheduler is in the set.
func (s SchedulerSet) Has(name string) bool { return s&SchedulerSet(0).With(name) != 0 }

// SchedulerModules remembers which schedulers a kernel lacks, since asking for
// one of those makes it start modprobe. It is for one goroutine.
type SchedulerModules struct {
	check          func(name string) error
	asked, missing SchedulerSet
}

// NewSchedulerModules takes [Client.CheckScheduler].
func NewSchedulerModules(check func(name string) error) *SchedulerModules {
	return &SchedulerModules{check: check}
}

// Missing asks the kernel for those of wanted that are new, and returns all that it is known to lack.
func (m *SchedulerModules) Missing(wanted SchedulerSet) SchedulerSet {
	for i, name := range Schedulers {
		if wanted&^m.asked&(1<<i) != 0 && errors.Is(m.check(name), ErrNoScheduler) {
			m.NoteMissing(name)
		}
	}
	m.asked |= wanted
	return m.missing
}

// NoteMissing notes a scheduler that a write has failed for.
func (m *SchedulerModules) NoteMissing(name string) {
	m.asked = m.asked.With(name)
	m.missing = m.missing.With(name)
}

// Forget has the next call of Missing that wants one of these schedulers ask the kernel again.
func (m *SchedulerModules) Forget(schedulers SchedulerSet) {
	m.asked &^= schedulers
	m.missing &^= schedulers
}
