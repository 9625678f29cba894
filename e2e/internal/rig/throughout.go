package rig

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// tcpAndUDP returns the target over TCP and UDP, in both families. TCP reveals a reset.
// UDP reveals a single lost packet, which TCP would send again.
func tcpAndUDP(target Target) []Target {
	return slices.Concat(target.Over(corev1.ProtocolTCP).BothFamilies(), target.UDP().BothFamilies())
}

// A HeldFlow is an open flow with its first answer. The flow must keep its backend,
// and the backend must keep seeing the same client address.
type HeldFlow struct {
	flow  *Flow
	first Answer
}

// HoldPaths opens a TCP and a UDP flow in each family on each of these paths, which must be answered.
func (s *Scenario) HoldPaths(paths ...Path) []HeldFlow {
	s.t.Helper()
	var held []HeldFlow
	for _, path := range paths {
		for _, target := range tcpAndUDP(path.to) {
			flow := s.Open(path.from, target)
			answer, err := flow.ask(patience)
			if err := s.onPath(path, answer, err); err != nil {
				s.t.Fatalf("%s: %v", flow, err)
			}
			held = append(held, HeldFlow{flow, answer})
		}
	}
	return held
}

func (s *Scenario) onPath(path Path, answer Answer, err error) error {
	if !slices.ContainsFunc(path.backends, func(h *Host) bool { return h.Addrs.Has(answer.Backend.Addr()) }) {
		return fmt.Errorf("%s, want one of %v", s.describe(answer, err), path.backends)
	}
	if path.source != nil && s.nameOf(answer.Client.Addr()) != path.source.Name {
		return fmt.Errorf("the backend saw the client %s, want %s", answer.Client, path.source)
	}
	return nil
}

// Throughout sends requests while change runs, and once more afterwards. Every request must be answered.
// It uses each held flow, and opens new TCP and UDP connections in both families on each path.
// A few goroutines take the flows and paths in turn, because a goroutine for each would leave the proxy no CPU.
func (s *Scenario) Throughout(held []HeldFlow, paths []Path, change func()) {
	s.t.Helper()
	rounds := []func() error{func() error {
		for _, h := range held {
			if answer, err := h.flow.ask(patience); err != nil {
				return fmt.Errorf("%s: %w", h.flow, err)
			} else if answer != h.first {
				return fmt.Errorf("%s went from %+v to %+v", h.flow, h.first, answer)
			}
		}
		return nil
	}}
	for _, family := range Families {
		rounds = append(rounds, func() error {
			for _, path := range paths {
				for _, target := range []Target{path.to.In(family), path.to.In(family).UDP()} {
					answer, err := path.from.ask(target, patience)
					if err := s.onPath(path, answer, err); err != nil {
						return fmt.Errorf("%s to %s: %w", path.from, target, err)
					}
				}
			}
			return nil
		})
	}
	s.repeatDuring(change, rounds)
	for _, round := range rounds {
		s.check(round())
	}
}
