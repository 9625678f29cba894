//go:build e2e

package e2e

import (
	"maps"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// The expected figures in this file are the ones that the prose of docs/examples.md promises.

func TestTheExamplesDoWhatThePageSays(t *testing.T) {
	checks := map[string]func(*testing.T, *rig.Scenario, *example){
		"A canary":       checkCanaryExample,
		"A media server": checkMediaExample,
		"Near traffic":   checkNearExample,
	}
	sections := exampleSections(t)
	headings := slices.Sorted(maps.Keys(sections))
	if checked := slices.Sorted(maps.Keys(checks)); !slices.Equal(headings, checked) {
		t.Fatalf("docs/examples.md has the examples %q, and the scenario checks %q", headings, checked)
	}
	for _, heading := range headings {
		t.Run(heading, func(t *testing.T) {
			s := rig.Begin(t)
			checks[heading](t, s, applyExample(t, s, sections[heading]))
		})
	}
}

// wantAnswers opens connections from a pod on Node1 to the ClusterIP. It wants the pods that inGroup selects
// to answer a certain number of them.
func (e *example) wantAnswers(inGroup func(examplePod) bool, want, connections int) {
	e.t.Helper()
	target := e.service.ClusterIP().At(uint16(e.written.Spec.Ports[0].Port))
	got := 0
	for range connections {
		backend := e.s.Ask(e.s.Client, target).Backend.Addr()
		if slices.ContainsFunc(e.pods, func(pod examplePod) bool { return inGroup(pod) && pod.host.Addrs.Has(backend) }) {
			got++
		}
	}
	if got != want {
		e.t.Errorf("under %v, the group answered %d of %d connections, want %d", e.written.Annotations, got, connections, want)
	}
}

func checkCanaryExample(t *testing.T, s *rig.Scenario, e *example) {
	isCanary := func(pod examplePod) bool { return pod.deployment.Name == "web-canary" }
	e.wantAnswers(isCanary, 2, 20)
	e.explains(`web-canary-.* gets 10%`, `web-stable-.* gets 30%`)

	e.annotate() // raise the share
	e.wantAnswers(isCanary, 5, 10)

	// At 50%, one of two connections reaches the canary.
	canary := e.pods[slices.IndexFunc(e.pods, isCanary)].host
	var open []*rig.Flow
	for range 2 {
		flow := s.Open(s.Client, e.service.ClusterIP())
		if canary.Addrs.Has(s.AskOn(flow).Backend.Addr()) {
			open = append(open, flow)
		}
	}
	if len(open) != 1 {
		t.Fatalf("the canary has %d of 2 connections, want 1", len(open))
	}
	e.annotate() // stop new connections
	e.wantAnswers(isCanary, 0, 10)
	s.StaysOn(canary, open...)

	e.annotate() // remove the annotation while the canary still runs, which the page warns of
	e.wantAnswers(isCanary, 2, 8)
}

func checkMediaExample(t *testing.T, s *rig.Scenario, e *example) {
	const sip = 5060
	audio := []uint16{10000, 15000, 20000}
	outsideRange := []uint16{9999, 20001}
	for _, pod := range e.pods {
		// The pods also answer outside the range, so only the node can refuse those ports.
		s.ServeUDP(pod.host, slices.Concat([]uint16{sip}, audio, outsideRange)...)
	}
	balancer := e.service.LoadBalancerIP().UDP()
	s.Eventually(func() error {
		_, err := s.Outside.AskFromPort(0, balancer.At(sip))
		return err
	})
	s.Sync()

	// Node1 has two of the pods, so without affinity the ports would lead to both.
	pod := s.Ask(s.Outside, balancer.At(sip)).Backend.Addr()
	for _, port := range audio {
		answer := s.Ask(s.Outside, balancer.At(port))
		if answer.Backend.Addr() != pod || answer.Backend.Port() != port {
			t.Errorf("port %d led to %s, want the same port of %s", port, answer.Backend, pod)
		}
		if !s.Outside.Addrs.Has(answer.Client.Addr()) {
			t.Errorf("on port %d the pod saw the client %s, want the phone's own address", port, answer.Client)
		}
	}
	for _, port := range outsideRange {
		s.Refused(s.Outside, balancer.At(port))
	}
	e.explains(`10000-20000`)

	e.annotate() // close the range
	s.Refused(s.Outside, balancer.At(audio[1]))
	s.Ask(s.Outside, balancer.At(sip))
}

func checkNearExample(_ *testing.T, s *rig.Scenario, e *example) {
	isNear := func(pod examplePod) bool { return pod.host.Node() == s.Node1 }
	setNearPodsReady := func(ready bool) {
		for i, pod := range e.pods {
			if isNear(pod) {
				e.pods[i].ready = ready
			}
		}
		e.apply()
	}
	e.wantAnswers(isNear, 16, 20)
	e.explains(`on node1.* gets 40%`, `on node2.* gets 10%`)

	setNearPodsReady(false)
	e.wantAnswers(isNear, 0, 10)
	setNearPodsReady(true)
	e.wantAnswers(isNear, 8, 10)

	e.annotate() // undo
	e.wantAnswers(isNear, 4, 8)
}
