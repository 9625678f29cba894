package rig

import (
	"slices"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

const (
	// waitLimit is how long a wait lasts before the test fails. It is generous,
	// because an emulated guest on a busy machine can stall for seconds.
	waitLimit    = 45 * time.Second
	pollInterval = 20 * time.Millisecond
	logLines     = 60
)

// A Scenario is one test's use of the World. Its assertion methods end the test
// when they fail. Scenarios cannot run in parallel.
type Scenario struct {
	*World

	t       *testing.T
	ran     []*Proxy
	beside  []*Proxy
	touched map[string]Object // by API path
	undo    []func() error
}

// Begin starts a scenario, with a proxy with these options on Node1.
//
// That proxy, and what it has programmed, outlive the scenario, because starting a proxy
// takes seconds. Node2 has no proxy and an empty kernel at every Begin, so
// scenarios about a first start use Node2.
func Begin(t *testing.T, options ...Option) *Scenario {
	t.Helper()
	s := BeginBare(t)
	s.Start(s.Node1, options...)
	return s
}

// BeginBare starts a scenario that does not use Node1's proxy, or starts its own.
func BeginBare(t *testing.T) *Scenario {
	t.Helper()
	s := newScenario(t)
	s.check(s.openIPVS())
	return s
}

func newScenario(t *testing.T) *Scenario {
	s := &Scenario{World: world, t: t, touched: map[string]Object{}}
	if p := s.Node1.proxy; p != nil && p.process.State() != nil {
		s.Node1.proxy = nil // the scenario in which the proxy died has already reported the death
	}
	t.Cleanup(s.end)
	return s
}

// Eventually waits until condition returns nil, and fails with its last error.
func (s *Scenario) Eventually(condition func() error) {
	s.t.Helper()
	s.EventuallyAfter(0, condition)
}

// EventuallyAfter is like Eventually, but adds timeout to the time that it waits.
func (s *Scenario) EventuallyAfter(timeout time.Duration, condition func() error) {
	s.t.Helper()
	if err := pollFor(timeout+waitLimit, condition); err != nil {
		s.t.Fatalf("after %v: %v", timeout+waitLimit, err)
	}
}

func poll(condition func() error) error { return pollFor(waitLimit, condition) }

func pollFor(limit time.Duration, condition func() error) error {
	deadline := time.Now().Add(limit)
	for {
		if err := condition(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pollInterval)
	}
}

func (s *Scenario) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// atEnd is like t.Cleanup, but undo runs after the report of a failure has been printed.
func (s *Scenario) atEnd(undo func() error) { s.undo = append(s.undo, undo) }

func (s *Scenario) end() {
	for _, p := range s.readyProxies() {
		if state := p.process.State(); state != nil {
			s.t.Errorf("the proxy on %s ended: %v", p.node, state)
		}
	}
	if s.t.Failed() {
		s.report()
	}
	for _, p := range s.beside {
		p.process.Kill()
	}
	for _, object := range s.touched {
		s.atEnd(func() error { return s.restore(object) })
	}
	if s.used(s.Node2) {
		s.atEnd(func() error { return s.wipe(s.Node2) })
	}
	for _, undo := range slices.Backward(s.undo) {
		if err := undo(); err != nil {
			s.t.Errorf("clean up: %v", err)
		}
	}
}

func (s *Scenario) used(node *Node) bool {
	return slices.ContainsFunc(s.ran, func(p *Proxy) bool { return p.node == node })
}

func (s *Scenario) wipe(node *Node) error {
	if node.proxy != nil {
		s.Kill(node)
	}
	if slices.ContainsFunc(s.ran, func(p *Proxy) bool { return p.spec.legacy }) {
		if _, err := node.run(wipeLegacyScript); err != nil {
			return err
		}
	}
	// Retry the wipe: an ipset stays in use for a moment after the rules that match it are deleted.
	return poll(func() error { _, err := node.run(wipeScript); return err })
}

func (s *Scenario) report() {
	for _, p := range slices.Compact(s.ran) {
		s.t.Logf("log of the proxy on %s:\n%s", p.node, process.Tail(p.process.Output(), logLines))
	}
	for _, node := range s.nodes() {
		if s.used(node) {
			state, err := node.run(reportScript)
			if err != nil {
				state += err.Error()
			}
			s.t.Logf("kernel of %s:\n%s", node, state)
		}
	}
}

// Slow skips the scenario in "make test", to keep that short. "make test-e2e" and "make test-kernels" run the scenario.
func Slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow: make test-e2e runs it")
	}
}
