package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
)

func pullPlug(s *stage) error {
	victim := s.pods[0]
	say("Replace the annotation with  ipvs-proxy/outlier-detection: \"true\"")
	s.weights = ""
	s.detectsOutliers = true
	if err := s.publish(); err != nil {
		return err
	}
	if err := s.awaitWeight(victim, 1); err != nil {
		return err
	}

	say("Take %s off the network. Its EndpointSlice still calls it ready.", victim.name)
	if err := victim.setPlugged(false); err != nil {
		return err
	}
	var answers []string
	for range rounds * len(s.pods) {
		began := time.Now()
		name, err := s.client.request(serviceAddr)
		if err != nil {
			return fmt.Errorf("a connection failed: %w", err)
		}
		if took := time.Since(began); took > time.Second {
			name = fmt.Sprintf("%s(after %.0f s)", name, took.Seconds())
		}
		answers = append(answers, name)
	}
	say("%d new connections reach: %s", len(answers), strings.Join(answers, " "))
	if slices.Contains(answers, victim.name) {
		return fmt.Errorf("%s still answers", victim.name)
	}
	confirm("none failed: the one that went to %s was retransmitted to another pod", victim.name)
	if err := s.showDump("ipvsctl-dump"); err != nil {
		return err
	}

	say("Plug it in again.")
	if err := victim.setPlugged(true); err != nil {
		return err
	}
	if err := s.awaitWeight(victim, 1); err != nil {
		return err
	}
	return s.showSpread(s.pods)
}

func (s *stage) awaitWeight(p *pod, want uint32) error {
	return s.eventually(func() error {
		servers, err := s.kernel.realServers(serviceAddr)
		if weight := servers[p.endpoint()].Weight; err == nil && weight != want {
			return fmt.Errorf("%s has weight %d", p.name, weight)
		}
		return err
	})
}

// setPlugged removes the pod's address, or adds it again. A pod without its address answers nothing.
func (p *pod) setPlugged(plugged bool) error {
	return p.namespace.Do(func() error {
		if plugged {
			return p.plugIn()
		}
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.AddrDel(link, onLink(p.addr))
	})
}
