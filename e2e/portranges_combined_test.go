//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// withShare gives a pod half of a Service's connections.
func withShare(svc *rig.Service, pod *rig.Host) *rig.Service {
	return svc.Annotated("weights", "pod:"+pod.Name+"=50%")
}

func TestPortRangesAndSharesBehindAFirewall(t *testing.T) {
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			rig.Slow(t)
			s := rig.BeginBare(t)
			media := withRanges(balancerOf(s, "media", s.PodA), "9000-9999")
			// With affinity, the declared port is translated to its target port ahead of INPUT.
			call := withRanges(balancerOf(s, "call", s.PodA), "9000-9999").WithAffinity(time.Minute)
			local := withRanges(balancerOf(s, "local", s.FarA), "9000-9999").WithAffinity(time.Minute).With(policyExternalLocal)
			split := withShare(balancerOf(s, "split", s.PodA, s.FarA), s.FarA)
			s.Apply(media, call, local, split)
			routeToNode2(s, media, call, local, split)
			hostFirewall{s, backend}.dropByDefault()
			s.Start(s.Node2, rig.Flags("--input-accept-outside"), rig.LegacyIPTables())
			waitBalancerBound(s, s.Node2, split)

			for _, from := range []*rig.Host{s.FarClient, s.Node2.Host, s.Outside} {
				s.Expect(
					rig.From(from, media.ClusterIP().At(inRange)).Reaches(s.PodA),
					rig.From(from, media.LoadBalancerIP().At(inRange)).Reaches(s.PodA),
					rig.From(from, call.ClusterIP()).Reaches(s.PodA),
					rig.From(from, call.LoadBalancerIP()).Reaches(s.PodA),
					rig.From(from, call.LoadBalancerIP().At(inRange)).Reaches(s.PodA))
			}
			for _, from := range []*rig.Host{s.FarClient, s.Outside} {
				s.Expect(
					rig.From(from, local.LoadBalancerIP()).Reaches(s.FarA).As(from),
					rig.From(from, local.LoadBalancerIP().At(inRange)).Reaches(s.FarA).As(from),
					rig.From(from, split.LoadBalancerIP()).Reaches(s.PodA, s.FarA),
					rig.From(from, split.NodePort(s.Node2)).Reaches(s.PodA, s.FarA))
			}
			// The same ports stay closed on the node's and the pods' own addresses.
			s.Expect(
				rig.From(s.Outside, s.Node2.Addrs.At(inRange)).Dropped(),
				rig.From(s.Outside, s.Node2.Addrs.At(rig.BackendPort)).Dropped(),
				rig.From(s.FarClient, s.PodA.Addrs.At(inRange)).Dropped())
		})
	}
}

func TestPortRangesOnAnotherNodesAddress(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	s.Start(s.Node2)
	// Nothing on Node2 listens on this port, so the range may have it.
	const free = 7171
	for _, target := range s.PodA.Addrs.At(free).BothFamilies() {
		s.Serve(s.PodA, target)
		s.Serve(s.PodA, target.UDP())
	}
	media := withRanges(balancerOf(s, "media", s.PodA), "7000-9999").With(onAddressesOf(s.Node2))
	s.Apply(media)
	waitBalancerBound(s, s.Node1, media)
	waitBalancerBound(s, s.Node2, media)

	for _, from := range append(threeClients(s), s.FarClient) {
		for _, target := range s.Node2.Addrs.At(free).BothFamilies() {
			s.Reaches(from, target, s.PodA)
			s.Reaches(from, target.UDP(), s.PodA)
		}
	}
	// Node1 cannot know on which ports Node2 has daemons, so it must not take them.
	for _, from := range threeClients(s) {
		s.Expect(rig.From(from, s.Node2.Addrs.At(inRange)).Reaches(s.Node2.Host))
	}
}

func TestPortRangesAndSharesPerPacket(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	backends := []*rig.Host{s.PodA, s.PodB, s.FarA}
	logs := perPacket(withRanges(balancerOf(s, "logs", backends...), "9000-9999"))
	split := perPacket(withShare(balancerOf(s, "split", backends...), s.FarA))
	s.Apply(logs, split)
	waitBalancerBound(s, s.Node1, split)
	// A reply goes to a random port of Node1. If that were a NodePort, the reply would be counted as a datagram.
	addNeighbourTable(s, s.Node1, "chain mute { type filter hook prerouting priority raw; udp sport { %d, %d } drop; }", rig.BackendPort, inRange)

	wantEvenly(t, s, s.Client, logs.ClusterIP().At(inRange), backends...)
	wantEvenly(t, s, s.Node1.Host, logs.ClusterIP().At(inRange), backends...)
	wantEvenly(t, s, s.Outside, logs.LoadBalancerIP().At(inRange), backends...)
	for _, target := range split.LoadBalancerIP().UDP().BothFamilies() {
		want := []int{5, 5, 10}
		if got := s.Arrivals(s.Open(s.Outside, target), 20, backends...); !slices.Equal(got, want) {
			t.Errorf("%s: %v received %v datagrams, want %v", target, backends, got, want)
		}
	}
}

func TestPortRangesOfADirectServiceAreServedByNAT(t *testing.T) {
	rig.Slow(t)
	s, nodes := beginDirect(t)
	// An SCTP port would have an Event of its own.
	media := direct(withRanges(balancerOf(s, "media", s.FarA), "9000-9999")).With(func(svc *corev1.Service) {
		svc.Spec.Ports = slices.DeleteFunc(svc.Spec.Ports, func(port corev1.ServicePort) bool { return port.Protocol == corev1.ProtocolSCTP })
	})
	applyDirect(s, nodes, media)

	s.Expect(rig.From(s.Outside, media.LoadBalancerIP().At(inRange)).Reaches(s.FarA).As(s.Node1.Host))
	s.Eventually(func() error {
		if events := s.Events(media); !slices.ContainsFunc(events, func(e corev1.Event) bool {
			return e.Reason == "DirectForwardingUnavailable" && strings.Contains(e.Message, "port ranges")
		}) {
			return fmt.Errorf("the Events are %v", events)
		}
		return nil
	})
}
