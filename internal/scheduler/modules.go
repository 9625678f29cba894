package scheduler

import (
	"errors"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Modules remembers which schedulers a kernel has, since asking for one that it
// lacks makes it start modprobe. It is for one goroutine.
type Modules struct {
	check func(name string) error
	has   map[string]bool
}

// NewModules takes [ipvs.Client.CheckScheduler].
func NewModules(check func(name string) error) *Modules {
	return &Modules{check: check, has: map[string]bool{}}
}

// Has reports whether the kernel has a scheduler, for all that is known.
func (m *Modules) Has(name string) bool {
	if _, asked := m.has[name]; !asked {
		m.has[name] = !errors.Is(m.check(name), ipvs.ErrNoScheduler)
	}
	return m.has[name]
}

// Missing notes a scheduler that a write has failed for.
func (m *Modules) Missing(name string) { m.has[name] = false }
