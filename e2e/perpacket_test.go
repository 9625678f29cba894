//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func perPacket(svc *rig.Service) *rig.Service { return svc.Annotated("udp-per-packet", "true") }

// wantEvenly sends ten datagrams for each backend from one socket in each family.
func wantEvenly(t *testing.T, s *rig.Scenario, from *rig.Host, target rig.Target, backends ...*rig.Host) {
	t.Helper()
	for _, target := range target.UDP().BothFamilies() {
		got := s.Arrivals(s.Open(from, target), 10*len(backends), backends...)
		if !slices.Equal(got, slices.Repeat([]int{10}, len(backends))) {
			t.Errorf("%s to %s: %v received %v datagrams, want 10 each", from, target, backends, got)
		}
	}
}

// The endpoints are behind different devices of Node1, and one of them is a client too.
func TestPerPacketSpreadsOneSocket(t *testing.T) {
	s := rig.Begin(t)
	backends := []*rig.Host{s.PodA, s.PodB, s.FarA}
	logs := perPacket(balancerOf(s, "logs", backends...))
	local := perPacket(balancerOf(s, "local", backends...)).With(policyExternalLocal)
	s.Apply(logs, local)
	waitBalancerBound(s, s.Node1, local)
	s.Unanswered(s.Open(s.Client, logs.ClusterIP().UDP()), s.Open(s.Outside, logs.NodePort(s.Node1).UDP()))
	// A reply goes to a random port of Node1. If that were a NodePort, the reply would be counted as a datagram.
	s.Run(s.Node1.Host, "nft 'add table inet mute; add chain inet mute in { type filter hook prerouting priority raw; }; add rule inet mute in udp sport %d drop'", rig.BackendPort)
	s.RunAtEnd(s.Node1.Host, "nft delete table inet mute")

	for _, from := range append(threeClients(s), s.PodA) {
		for _, target := range append(externalTargets(s, logs), logs.ClusterIP()) {
			wantEvenly(t, s, from, target, backends...)
		}
	}
	wantEvenly(t, s, s.Outside, local.LoadBalancerIP(), s.PodA, s.PodB)
	for _, steered := range []*rig.Host{s.Client, s.Node1.Host} {
		wantEvenly(t, s, steered, local.LoadBalancerIP(), backends...)
		wantEvenly(t, s, steered, local.NodePort(s.Node1), backends...)
	}
	s.Reaches(s.Outside, logs.LoadBalancerIP(), backends...) // TCP is as ever

	s.Start(s.Node1)
	wantEvenly(t, s, s.Outside, logs.NodePort(s.Node1), backends...)
	s.Run(s.Node1.Host, "nft delete table ip ipvs-proxy-per-packet")
	waitForState(s, s.Node1, "table ip ipvs-proxy-per-packet", true)
	wantEvenly(t, s, s.Outside, logs.NodePort(s.Node1), backends...)

	s.Delete(logs.Object(), local.Object())
	waitForState(s, s.Node1, "per-packet", false)
}

// IPVS has no way to end one connection entry, and the socket's own datagrams keep its entry alive.
func TestPerPacketLeavesAnOlderSocketUntilItsEndpointGoes(t *testing.T) {
	s := rig.Begin(t)
	logs := balancerOf(s, "logs", s.FarA)
	s.Apply(logs)
	old := s.Hold(s.Outside, logs.NodePort(s.Node1).UDP(), s.FarA)

	s.Apply(perPacket(logs).WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.PodA)))
	s.StaysOn(s.FarA, old)

	s.SetEndpoints(logs, rig.Ready(s.FarB), rig.Ready(s.PodA))
	s.Eventually(func() error {
		if got := s.Arrivals(old, 20, s.FarB, s.PodA); !slices.Equal(got, []int{10, 10}) {
			return fmt.Errorf("the endpoints received %v datagrams, want 10 each", got)
		}
		return nil
	})
}

// waitForState waits until a node's kernel state has a text, or lacks it.
func waitForState(s *rig.Scenario, node *rig.Node, text string, want bool) {
	s.Eventually(func() error {
		if has := strings.Contains(s.KernelState(node), text); has != want {
			return fmt.Errorf("%s has %q: %v", node, text, has)
		}
		return nil
	})
}
