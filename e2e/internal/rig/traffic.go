package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"syscall"
)

// Ask opens one connection, which must be answered.
func (s *Scenario) Ask(from *Host, target Target) Answer {
	s.t.Helper()
	answer, err := from.ask(target, patience)
	if err != nil {
		s.t.Fatalf("%s to %s: %v", from, target, err)
	}
	return answer
}

// Try opens one connection, gives up soon, and reports whether it was answered.
func (s *Scenario) Try(from *Host, target Target) bool {
	_, err := from.ask(target, silence)
	return err == nil
}

// IsReset fails the test unless the next request on each flow ends in a reset.
func (s *Scenario) IsReset(flows ...*Flow) {
	s.t.Helper()
	for _, flow := range flows {
		if answer, err := flow.ask(patience); !errors.Is(err, syscall.ECONNRESET) {
			s.t.Errorf("%s: %s, want a reset", flow, s.describe(answer, err))
		}
	}
}

// Reaches fails the test unless new connections are answered by all of these backends, and by no other.
func (s *Scenario) Reaches(from *Host, target Target, backends ...*Host) {
	s.t.Helper()
	want := map[string]bool{}
	got := map[string]bool{}
	for _, backend := range backends {
		want[backend.Name] = true
	}
	// With round robin, this many connections reach every wanted backend, and up to three unwanted backends too.
	for range len(backends) + 3 {
		got[s.nameOf(s.Ask(from, target).Backend.Addr())] = true
	}
	if !maps.Equal(got, want) {
		s.t.Fatalf("%s to %s: answered by %v, want %v", from, target, slices.Sorted(maps.Keys(got)), backends)
	}
}

// SeenAs fails the test unless the backends see an address of source as the client's address.
// Pass from as the source if the address is kept, and a node if it is masqueraded.
func (s *Scenario) SeenAs(from *Host, target Target, source *Host) {
	s.t.Helper()
	for range 2 {
		if answer := s.Ask(from, target); s.nameOf(answer.Client.Addr()) != source.Name {
			s.t.Fatalf("%s to %s: %s saw the client %s, want %s", from, target, s.nameOf(answer.Backend.Addr()), answer.Client, source)
		}
	}
}

// Refused fails the test unless a new connection is refused.
func (s *Scenario) Refused(from *Host, target Target) {
	s.t.Helper()
	if answer, err := from.ask(target, patience); !errors.Is(err, syscall.ECONNREFUSED) {
		s.t.Fatalf("%s to %s: %s, want a refusal", from, target, s.describe(answer, err))
	}
}

// Dropped fails the test if a new connection gets any reaction.
func (s *Scenario) Dropped(from *Host, target Target) {
	s.t.Helper()
	answer, err := from.ask(target, silence)
	if netErr, ok := errors.AsType[net.Error](err); !ok || !netErr.Timeout() {
		s.t.Fatalf("%s to %s: %s, want silence", from, target, s.describe(answer, err))
	}
}

func (s *Scenario) describe(answer Answer, err error) string {
	if err != nil {
		return err.Error()
	}
	return "answered by " + s.nameOf(answer.Backend.Addr())
}

// Open opens a flow that lasts until the end of the scenario, and sends nothing.
func (s *Scenario) Open(from *Host, target Target) *Flow {
	s.t.Helper()
	flow, err := from.dial(target, patience)
	if err != nil {
		s.t.Fatalf("%s to %s: %v", from, target, err)
	}
	s.atEnd(func() error { flow.Close(); return nil })
	return flow
}

// Hold opens a flow, which backend must answer.
func (s *Scenario) Hold(from *Host, target Target, backend *Host) *Flow {
	s.t.Helper()
	flow := s.Open(from, target)
	s.StaysOn(backend, flow)
	return flow
}

// StaysOn fails the test unless backend answers on each of these flows now.
func (s *Scenario) StaysOn(backend *Host, flows ...*Flow) {
	s.t.Helper()
	for _, flow := range flows {
		if answer, err := flow.ask(patience); !backend.Addrs.Has(answer.Backend.Addr()) {
			s.t.Fatalf("%s: %s, want %s", flow, s.describe(answer, err), backend)
		}
	}
}

// MovesTo keeps sending on UDP flows until backend answers them.
func (s *Scenario) MovesTo(backend *Host, flows ...*Flow) {
	s.t.Helper()
	for _, flow := range flows {
		s.Eventually(func() error {
			if answer, err := flow.ask(silence); !backend.Addrs.Has(answer.Backend.Addr()) {
				return fmt.Errorf("%s: %s, want %s", flow, s.describe(answer, err), backend)
			}
			return nil
		})
	}
}

// Unanswered sends on each flow, and fails the test if a backend answers.
func (s *Scenario) Unanswered(flows ...*Flow) {
	s.t.Helper()
	for _, flow := range flows {
		if answer, err := flow.ask(silence); err == nil {
			s.t.Fatalf("%s: %s, want no answer", flow, s.describe(answer, err))
		}
	}
}

// Responds waits until an HTTP GET of path has the status, and returns the body.
func (s *Scenario) Responds(from *Host, target Target, path string, status int) (body []byte) {
	s.t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			flow, err := from.dial(target, patience)
			if err != nil {
				return nil, err
			}
			return flow.conn, nil
		},
	}}
	url := "http://" + target.AddrPort().String() + path
	s.Eventually(func() error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, err = io.ReadAll(response.Body); err == nil && response.StatusCode != status {
			return fmt.Errorf("GET %s: %s %q, want %d", url, response.Status, body, status)
		}
		return err
	})
	return body
}
