package rig

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// RunAtEnd runs a shell script on a host when the scenario ends.
func (s *Scenario) RunAtEnd(h *Host, format string, args ...any) {
	s.atEnd(func() error { _, err := h.run(fmt.Sprintf(format, args...)); return err })
}

// NeverAnswered sends a stream of datagrams from each client while change runs. Any answer fails the test.
func (s *Scenario) NeverAnswered(clients []*Host, target Target, change func()) {
	s.t.Helper()
	var probes []func() error
	for _, from := range clients {
		for _, target := range target.UDP().BothFamilies() {
			flow := s.Open(from, target)
			probes = append(probes, func() error {
				// An answer that comes late is read by the next call.
				if answer, err := flow.ask(10 * time.Millisecond); err == nil {
					return fmt.Errorf("%s: %s, want no answer", flow, s.describe(answer, err))
				}
				return nil
			})
		}
	}
	s.repeatDuring(change, probes)
}

// AlwaysAnswered opens one connection after another from each client while change runs.
// A connection that is not answered fails the test.
func (s *Scenario) AlwaysAnswered(clients []*Host, target Target, change func()) {
	s.t.Helper()
	var probes []func() error
	for _, from := range clients {
		for _, target := range target.BothFamilies() {
			probes = append(probes, func() error {
				if _, err := from.ask(target, patience); err != nil {
					return fmt.Errorf("%s to %s: %w", from, target, err)
				}
				return nil
			})
		}
	}
	s.repeatDuring(change, probes)
}

func (s *Scenario) repeatDuring(change func(), probes []func() error) {
	s.t.Helper()
	ctx, stop := context.WithCancel(s.t.Context()) // no timeout is needed: every wait inside change has its own
	errs := make([]error, len(probes))
	var group sync.WaitGroup
	for i, probe := range probes {
		group.Go(func() {
			for errs[i] = probe(); errs[i] == nil && ctx.Err() == nil; errs[i] = probe() {
				time.Sleep(pollInterval)
			}
		})
	}
	func() {
		defer group.Wait()
		defer stop()
		change()
	}()
	s.check(errors.Join(errs...))
}
