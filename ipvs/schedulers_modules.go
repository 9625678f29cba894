package ipvs

import (
	"errors"
	"slices"
)

// SchedulerSet is a set of schedulers, with one bit for each entry of [Schedulers].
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

// SchedulerModules caches which schedulers the kernel lacks, because each request for
// a missing scheduler makes the kernel run modprobe. It is not safe for concurrent use.
type SchedulerModules struct {
	check          func(name string) error
	asked, missing SchedulerSet
}

// NewSchedulerModules returns an empty cache that asks the kernel through check, which is normally [Client.CheckScheduler].
func NewSchedulerModules(check func(name string) error) *SchedulerModules {
	return &SchedulerModules{check: check}
}

// Missing checks each wanted scheduler that it has not checked before.
// It returns all schedulers that are known to be missing, wanted or not.
func (m *SchedulerModules) Missing(wanted SchedulerSet) SchedulerSet {
	for i, name := range Schedulers {
		if wanted&^m.asked&(1<<i) != 0 && errors.Is(m.check(name), ErrNoScheduler) {
			m.NoteMissing(name)
		}
	}
	m.asked |= wanted
	return m.missing
}

// NoteMissing records that the kernel lacks a scheduler, for example after a write failed with ErrNoScheduler.
func (m *SchedulerModules) NoteMissing(name string) {
	m.asked = m.asked.With(name)
	m.missing = m.missing.With(name)
}

// Forget removes these schedulers from the cache, so that Missing checks them again when they are next wanted.
func (m *SchedulerModules) Forget(schedulers SchedulerSet) {
	m.asked &^= schedulers
	m.missing &^= schedulers
}
