package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// awaitServers waits until each pod's real server matches the pod's state. It returns a table row for each pod.
func (s *stage) awaitServers() (rows []string, err error) {
	err = s.eventually(func() error {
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
		// The proxy binds the Service's address last. Until then, no packet reaches IPVS.
		bound, err := s.kernel.device.Addresses()
		if err == nil && !slices.Contains(bound, serviceAddr.Addr()) {
			err = errors.New("the Service's address is not bound")
		}
		return err
	})
	return rows, err
}

func (s *stage) showServers() error {
	rows, err := s.awaitServers()
	if err != nil {
		return err
	}
	show("%-6s %-17s %6s %5s", "POD", "REAL SERVER", "WEIGHT", "OPEN")
	for _, row := range rows {
		show("%s", row)
	}
	return nil
}

// connect makes new connections to the Service. It returns the pod that answered each connection, and each pod's count.
func (s *stage) connect(connections int) (answers []string, shares map[string]int, err error) {
	shares = map[string]int{}
	for range connections {
		name, err := s.client.request(serviceAddr)
		if err != nil {
			return nil, nil, err
		}
		answers = append(answers, name)
		shares[name]++
	}
	return answers, shares, nil
}

// showSpread checks that new connections go to these pods alone, in equal shares.
func (s *stage) showSpread(want []*pod) error {
	answers, shares, err := s.connect(rounds * len(want))
	if err != nil {
		return err
	}
	var names []string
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
