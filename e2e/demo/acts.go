package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// acts are played in order, and each starts from what the one before left.
var acts = []struct {
	title string
	play  func(*stage) error
}{
	{"Requests spread over the pods", spread},
	{"A pod drains: weight 0, and its open connection lives on", drain},
	{"Deleting the Service leaves nothing", deleteService},
}

// rounds is how many requests each pod in service should answer.
const rounds = 3

func spread(s *stage) error {
	say("Create the Service web at %s, with %d ready endpoints.", serviceAddr, len(s.pods))
	if err := s.publish(); err != nil {
		return err
	}
	if err := s.showServers(); err != nil {
		return err
	}
	return s.showSpread(s.pods)
}

func drain(s *stage) error {
	conn, err := s.client.dial(serviceAddr)
	if err != nil {
		return err
	}
	s.held = conn
	name, err := conn.ask()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(s.pods, func(p *pod) bool { return p.name == name })
	if i < 0 {
		return fmt.Errorf("%q answered, which is no pod's name", name)
	}
	say("The client opens a connection and keeps it. It reaches %s.", name)

	say("Mark %s as terminating, as a rolling update would.", name)
	s.pods[i].terminating = true
	if err := s.publish(); err != nil {
		return err
	}
	if err := s.showServers(); err != nil {
		return err
	}
	if err := s.showSpread(slices.Delete(slices.Clone(s.pods), i, i+1)); err != nil {
		return err
	}

	switch again, err := conn.ask(); {
	case err != nil:
		return fmt.Errorf("the open connection broke: %w", err)
	case again != name:
		return fmt.Errorf("the open connection moved from %s to %s", name, again)
	}
	confirm("the open connection is still answered by %s", name)
	return nil
}

func deleteService(s *stage) error {
	defer s.held.Close()
	before, err := s.kernel.census()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(before, func(c count) bool { return c.n == 0 }) {
		return fmt.Errorf("the kernel does not hold the whole Service: %v", before)
	}

	say("Delete the Service. Its pods, its EndpointSlice and the open connection stay.")
	if err := s.unpublishService(); err != nil {
		return err
	}
	var after []count
	err = s.eventually(func() (err error) {
		if after, err = s.kernel.census(); err != nil {
			return err
		}
		if slices.ContainsFunc(after, func(c count) bool { return c.n != 0 }) {
			return fmt.Errorf("the kernel still holds %v", after)
		}
		return nil
	})
	if err != nil {
		return err
	}
	show("%-24s %6s %6s", "IN THE KERNEL", "BEFORE", "AFTER")
	for i := range before {
		show("%-24s %6d %6d", before[i].what, before[i].n, after[i].n)
	}

	if name, err := s.client.request(serviceAddr); err == nil {
		return fmt.Errorf("%s still answers at %s", name, serviceAddr)
	}
	for _, p := range s.pods {
		if _, err := s.client.request(p.endpoint()); err != nil {
			return fmt.Errorf("%s does not answer at its own address: %w", p.name, err)
		}
	}
	confirm("%s answers no more, while each pod still does at its own address", serviceAddr)
	return nil
}

// showServers waits until the kernel forwards to each pod with the weight that
// its state calls for, and prints what the kernel says.
func (s *stage) showServers() error {
	var rows []string
	err := s.eventually(func() error {
		servers, err := s.kernel.realServers(serviceAddr)
		if err != nil {
			return err
		}
		if len(servers) != len(s.pods) {
			return fmt.Errorf("%s has %d real servers, want %d", serviceAddr, len(servers), len(s.pods))
		}
		rows = nil
		for _, p := range s.pods {
			server, found := servers[p.endpoint()]
			if !found || (server.Weight == 0) != p.terminating {
				return fmt.Errorf("real server of %s (terminating: %t): found %t, weight %d", p.name, p.terminating, found, server.Weight)
			}
			rows = append(rows, fmt.Sprintf("%-6s %-17s %6d %5d", p.name, server.Addr, server.Weight, server.Active))
		}
		// The address is written last, and packets reach IPVS only with it.
		bound, err := s.kernel.device.Addresses()
		if err == nil && !slices.Contains(bound, serviceAddr.Addr()) {
			err = errors.New("the Service's address is not bound")
		}
		return err
	})
	if err != nil {
		return err
	}
	show("%-6s %-17s %6s %5s", "POD", "REAL SERVER", "WEIGHT", "OPEN")
	for _, row := range rows {
		show("%s", row)
	}
	return nil
}

// showSpread checks that new connections go to these pods alone, in equal shares.
func (s *stage) showSpread(want []*pod) error {
	var answers, names []string
	shares := map[string]int{}
	for range rounds * len(want) {
		name, err := s.client.request(serviceAddr)
		if err != nil {
			return err
		}
		answers = append(answers, name)
		shares[name]++
	}
	say("%d new connections reach: %s", len(answers), strings.Join(answers, " "))
	for _, p := range want {
		if shares[p.name] != rounds {
			return fmt.Errorf("%s answered %d requests, want %d", p.name, shares[p.name], rounds)
		}
		names = append(names, p.name)
	}
	confirm("%d each for %s", rounds, strings.Join(names, ", "))
	return nil
}

// say narrates a step, show prints a row of a table, and confirm states what a check found.
func say(format string, args ...any)     { fmt.Printf("   "+format+"\n", args...) }
func show(format string, args ...any)    { say("    "+format, args...) }
func confirm(format string, args ...any) { say("ok: "+format, args...) }
