package rig

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// A Path is the expected outcome of new connections from a host to a target.
type Path struct {
	from     *Host
	to       Target
	fate     fate
	backends []*Host
	source   *Host
}

type fate uint8

const (
	answered fate = iota
	dropped
	refused
)

// A Route is a client and a target. Its methods add the expected outcome, which makes a Path.
type Route struct {
	from *Host
	to   Target
}

// From starts a Path.
func From(from *Host, to Target) Route { return Route{from, to} }

// Reaches expects answers from all of these backends, and from no other.
func (r Route) Reaches(backends ...*Host) Path {
	return Path{from: r.from, to: r.to, fate: answered, backends: backends}
}

// Dropped expects neither an answer nor an error packet.
func (r Route) Dropped() Path { return Path{from: r.from, to: r.to, fate: dropped} }

// Refused expects a refusal. For SCTP over IPv6 it expects silence, because Linux's SCTP ignores the ICMPv6 error.
func (r Route) Refused() Path { return Path{from: r.from, to: r.to, fate: refused} }

// As also expects the backends to see an address of source as the client's address.
func (p Path) As(source *Host) Path { p.source = source; return p }

// Expect tries each path in both families and all three protocols, and reports every combination that fails.
func (s *Scenario) Expect(paths ...Path) {
	s.t.Helper()
	if slices.ContainsFunc(paths, func(p Path) bool { return p.fate == refused }) {
		for _, node := range s.nodes() {
			s.SetSysctl(node.Host, "net.ipv4.icmp_ratemask", "0")
			s.SetSysctl(node.Host, "net.ipv6.icmp.ratelimit", "0")
		}
	}
	failures := make(chan error, len(paths)*len(Families)*len(Protocols))
	var rotating, others sync.WaitGroup
	for _, path := range paths {
		group := &others
		if path.fate == answered {
			group = &rotating
		}
		for _, target := range path.to.BothFamilies() {
			for _, protocol := range Protocols {
				group.Go(func() {
					if err := s.try(path, target.Over(protocol)); err != nil {
						failures <- fmt.Errorf("%s to %s: %w", path.from, target.Over(protocol), err)
					}
				})
			}
		}
		rotating.Wait() // the next path may use the same virtual server, and would disturb its round robin
	}
	others.Wait()
	close(failures)
	var all []error
	for err := range failures {
		all = append(all, err)
	}
	s.check(errors.Join(all...))
}

func (s *Scenario) try(path Path, target Target) error {
	if path.fate == answered {
		return s.tryBackends(path, target)
	}
	silent := path.fate == dropped || target.Protocol == corev1.ProtocolSCTP && target.Family == corev1.IPv6Protocol
	timeout := patience
	if silent {
		timeout = silence
	}
	answer, err := path.from.ask(target, timeout)
	netErr, isNetErr := errors.AsType[net.Error](err)
	switch {
	case silent && isNetErr && netErr.Timeout():
	case target.Protocol == corev1.ProtocolUDP && errors.Is(err, syscall.EPERM): // stopped by the sender's own rules
	case path.fate == dropped:
		return fmt.Errorf("%s, want silence", s.describe(answer, err))
	case errors.Is(err, syscall.ECONNREFUSED):
	case target.Protocol == corev1.ProtocolSCTP && errors.Is(err, syscall.ENOPROTOOPT):
	default:
		return fmt.Errorf("%s, want a refusal", s.describe(answer, err))
	}
	return nil
}

func (s *Scenario) tryBackends(path Path, target Target) error {
	want := map[string]bool{}
	got := map[string]bool{}
	for _, backend := range path.backends {
		want[backend.Name] = true
	}
	for range len(path.backends) + 1 {
		answer, err := path.from.ask(target, patience)
		if err != nil {
			return err
		}
		backend := s.nameOf(answer.Backend.Addr())
		if path.source != nil && s.nameOf(answer.Client.Addr()) != path.source.Name {
			return fmt.Errorf("%s saw the client %s, want %s", backend, answer.Client, path.source)
		}
		got[backend] = true
	}
	if !maps.Equal(got, want) {
		return fmt.Errorf("answered by %v, want %v", slices.Sorted(maps.Keys(got)), path.backends)
	}
	return nil
}
