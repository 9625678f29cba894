//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// inRange is a port on which every host answers. It is not the first of the ranges below, which stands for them in the ipsets.
const inRange = rig.OtherBackendPort

// withRanges gives a Service the same range in all three protocols.
func withRanges(svc *rig.Service, ports string) *rig.Service {
	return svc.Annotated("port-ranges", fmt.Sprintf("tcp/%[1]s, udp/%[1]s, sctp/%[1]s", ports))
}

// awaitNoPools waits until a node has neither a pool nor the rules for pools.
func awaitNoPools(s *rig.Scenario, node *rig.Node) {
	s.Eventually(func() error {
		if left := matches(`(?m)^-A -f .*|.*choose-pool.*|.*port-ranges.*`, s.KernelState(node)); len(left) > 0 {
			return fmt.Errorf("%s still has %q", node, left)
		}
		return nil
	})
}

func TestPortRangesAreServedLikePorts(t *testing.T) {
	s := rig.Begin(t)
	media := withRanges(balancerOf(s, "media", s.PodA, s.FarA), "9000-10999")
	s.Apply(media)
	waitBalancerBound(s, s.Node1, media)
	clusterIP := media.ClusterIP().At(inRange)
	balancer := media.LoadBalancerIP().At(inRange)
	s.Expect(
		rig.From(s.Client, clusterIP).Reaches(s.PodA, s.FarA).As(s.Client),
		rig.From(s.Client, media.ClusterIP().At(rig.BackendPort)).Refused())
	s.Expect(rig.From(s.Node1.Host, clusterIP).Reaches(s.PodA, s.FarA))
	s.Expect(rig.From(s.PodA, clusterIP).Reaches(s.PodA, s.FarA))
	s.Expect(rig.From(s.Outside, media.ExternalIP().At(inRange)).Reaches(s.PodA, s.FarA))
	ranged := s.Ask(s.Outside, balancer).Backend
	declared := s.Ask(s.Outside, balancer.At(rig.ServicePort)).Backend
	if ranged.Port() != inRange || declared.Port() != rig.BackendPort {
		t.Errorf("the range led to %s and the declared port to %s, want the ports %d and %d", ranged, declared, inRange, rig.BackendPort)
	}

	// Neither another first port nor a restart ends a flow.
	held := s.HoldPaths(rig.From(s.Client, clusterIP).Reaches(s.PodA, s.FarA), rig.From(s.Outside, balancer).Reaches(s.PodA, s.FarA))
	s.Apply(withRanges(media, "8000-9500"))
	s.Keeps(held)
	s.Ask(s.Client, media.ClusterIP().At(rig.BackendPort))
	s.Kill(s.Node1)
	s.Start(s.Node1)
	s.Keeps(held)
	wantExit(t, dump(s, s.Node1, "--diff"), 0)

	s.Apply(media.With(policyExternalLocal))
	s.Expect(
		rig.From(s.Outside, balancer).Reaches(s.PodA).As(s.Outside),
		rig.From(s.Client, balancer).Reaches(s.PodA, s.FarA).As(s.Client))
	s.Expect(rig.From(s.Node1.Host, balancer).Reaches(s.PodA, s.FarA))
	if rules := s.Run(s.Node1.Host, "nft list ruleset"); !strings.Contains(rules, "8000-9500") {
		t.Errorf("nft does not list the range:\n%s", rules)
	}

	s.Delete(media.Objects()...)
	awaitNoPools(s, s.Node1)
	wantNoTrace(t, s, media)
}

func TestPortRangesRejectAndCountLikePorts(t *testing.T) {
	s := rig.Begin(t)
	guarded := withRanges(balancerOf(s, "guarded", s.PodA), "8000-9999").With(admittingHosts(s.Outside))
	empty := withRanges(balancerOf(s, "empty"), "8000-9999")
	remote := withRanges(balancerOf(s, "remote", s.FarA), "8000-9999").With(policyExternalLocal)
	unexposed := withRanges(balancerOf(s, "unexposed", s.PodA), "8000-9999").Annotated("node-selector", "edge")
	s.Apply(guarded, empty, remote, unexposed)
	waitBalancerBound(s, s.Node1, unexposed)

	for _, port := range []uint16{rig.BackendPort, inRange} {
		s.Dropped(s.Client, guarded.LoadBalancerIP().At(port).UDP())
		s.Refused(s.Client, empty.ClusterIP().At(port))
	}
	awaitRejected(s, map[string]float64{rejectedOf("guarded", "source_range"): 2, rejectedOf("empty", "no_endpoint"): 2})
	s.Expect(
		rig.From(s.Outside, guarded.LoadBalancerIP().At(inRange)).Reaches(s.PodA),
		rig.From(s.Client, guarded.LoadBalancerIP().At(inRange)).Dropped(),
		rig.From(s.Client, empty.ClusterIP().At(inRange)).Refused(),
		rig.From(s.Outside, remote.LoadBalancerIP().At(inRange)).Dropped(),
		rig.From(s.Client, remote.LoadBalancerIP().At(inRange)).Reaches(s.FarA),
		rig.From(s.Outside, unexposed.LoadBalancerIP().At(inRange)).Dropped(),
		rig.From(s.Client, unexposed.LoadBalancerIP().At(inRange)).Reaches(s.PodA))
}

func TestPortRangesDrainAndLoseStaleFlows(t *testing.T) {
	s := rig.Begin(t)
	media := withRanges(balancerOf(s, "media", s.PodA), "9000-9999").With(policyExternalLocal)
	s.Apply(media)
	waitBalancerBound(s, s.Node1, media)
	var streams, datagrams []*rig.Flow
	for _, target := range []rig.Target{media.ClusterIP(), media.LoadBalancerIP(), media.LoadBalancerIP().IPv6()} {
		streams = append(streams, s.Hold(s.Client, target.At(inRange), s.PodA))
		datagrams = append(datagrams, s.Hold(s.Client, target.At(inRange).UDP(), s.PodA))
	}

	s.SetEndpoints(media, rig.Terminating(s.PodA), rig.Ready(s.PodB))
	s.Reaches(s.Client, media.ClusterIP().At(inRange), s.PodB)
	s.StaysOn(s.PodA, append(streams, datagrams...)...)
	s.SetEndpoints(media, rig.NotReady(s.PodA), rig.Ready(s.PodB))
	s.MovesTo(s.PodB, datagrams...)
	s.StaysOn(s.PodA, streams...)

	s.Apply(withRanges(media, "9000-9050"))
	s.Eventually(func() error {
		if s.Tracked(s.Node1, datagrams[0]) {
			return fmt.Errorf("%s outlives its port", datagrams[0])
		}
		return nil
	})
}

func TestPortRangesEjectASilentEndpoint(t *testing.T) {
	s := rig.Begin(t)
	media := detecting(withRanges(s.Service("media"), "9000-9999")).WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.FarB))
	s.Apply(media)
	dropOn(s, s.Node2, packetsTo(s.FarA)...)
	untilMetric(s, ejectedNow, is(1), func() { s.Try(s.Client, media.ClusterIP().At(inRange)) })
	s.Sync()
	s.Reaches(s.Client, media.ClusterIP().At(inRange), s.FarB)
	s.Reaches(s.Client, media.ClusterIP().At(inRange).UDP(), s.FarB)
}

func TestPortRangesTakeNobodysPorts(t *testing.T) {
	s := rig.Begin(t)
	const free = 7070
	s.Serve(s.FarA, s.FarA.Addrs.At(free))
	greedy := withRanges(s.Service("greedy").DualStack(), "1-65535").With(onAddressesOf(s.Node1)).WithEndpoints(rig.Ready(s.FarA))
	s.Apply(greedy)
	later := s.Service("later").DualStack().AsNodePort().With(onAddressesOf(s.Node1)).WithEndpoints(rig.Ready(s.PodB))
	s.Apply(later.WithPort("other", "TCP", 81, rig.BackendPort))

	s.Reaches(s.Outside, s.Node1.Addrs.At(free), s.FarA)
	s.Reaches(s.Client, s.Node1.Addrs.At(free), s.FarA)
	s.Reaches(s.Outside, s.Node1.Addrs.At(81), s.PodB)
	s.Expect(
		rig.From(s.Outside, s.Node1.Addrs.At(inRange)).Reaches(s.Node1.Host),
		rig.From(s.Outside, later.NodePort(s.Node1)).Reaches(s.PodB),
		rig.From(s.Node1.Host, s.Outside.Addrs.At(inRange)).Reaches(s.Outside))
	s.Logs(s.Node1, `is left out of the port ranges: it belongs to`)
}

func TestPortRangesShareTheirAffinityWithTheDeclaredPorts(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	call := withRanges(balancerOf(s, "call", s.PodA, s.PodB, s.FarA), "9000-9999").WithAffinity(time.Minute)
	meetInOnePod := func(from *rig.Host, address rig.Target) {
		t.Helper()
		for _, target := range address.BothFamilies() {
			pod := s.Ask(from, target.UDP()).Backend.Addr()
			for _, protocol := range rig.Protocols {
				if from == s.Node1.Host && protocol == corev1.ProtocolSCTP {
					continue // SCTP picks another of the node's addresses as its source
				}
				for port, want := range map[uint16]uint16{rig.ServicePort: rig.BackendPort, inRange: inRange} {
					if got := s.Ask(from, target.Over(protocol).At(port)).Backend; got.Addr() != pod || got.Port() != want {
						t.Errorf("%s to %s reached %s, want port %d of %s", from, target.Over(protocol).At(port), got, want, pod)
					}
				}
			}
		}
	}
	for _, local := range []bool{false, true} {
		if local {
			call.With(policyExternalLocal)
		}
		s.Apply(call)
		waitBalancerBound(s, s.Node1, call)
		for _, from := range threeClients(s) {
			meetInOnePod(from, call.LoadBalancerIP())
		}
		meetInOnePod(s.Client, call.ClusterIP())
	}
	flow := s.Open(s.Outside, call.LoadBalancerIP())
	s.Uploads(flow)
	s.SeenAs(s.Outside, call.LoadBalancerIP(), s.Outside)
	s.Refused(s.Client, call.ClusterIP().At(rig.BackendPort))

	// The declared port is translated to a port that another Service, which has no endpoint, declares on the same address.
	empty := s.Service("empty").DualStack().With(externalIPsOf(call.ExternalIP().Addrs)).With(func(svc *corev1.Service) {
		for i := range svc.Spec.Ports {
			svc.Spec.Ports[i].Port = rig.BackendPort
		}
	})
	s.Apply(empty)
	s.Refused(s.Outside, call.ExternalIP().At(rig.BackendPort))
	meetInOnePod(s.Outside, call.ExternalIP())
	s.Run(s.Node1.Host, "nft list ruleset")
}

func TestPortRangesLeaveMarksAndFwmarkServicesToNeighbours(t *testing.T) {
	s := rig.Begin(t)
	const theirs = "-A -f 1073741900 -s rr"
	s.Run(s.Node1.Host, "ipvsadm "+theirs)
	s.RunAtEnd(s.Node1.Host, "ipvsadm -D -f 1073741900")
	// The neighbour marks each packet for the range, and drops it wherever that mark has changed.
	const check = "th dport %[1]d meta mark & 0xffffbfff != 0xabc00011 drop"
	addNeighbourTable(s, s.Node1, `
		chain first { type filter hook prerouting priority -150; th dport %[1]d meta mark set meta mark | 0xabc00011; }
		chain own { type route hook output priority -150; th dport %[1]d meta mark 0 meta mark set 0xabc00011; }
		chain before { type filter hook input priority 0; `+check+`; }
		chain after { type filter hook input priority 110; `+check+`; }
		chain out { type filter hook output priority 0; `+check+`; }
		chain last { type filter hook postrouting priority 0; `+check+`; }`, inRange)
	media := withRanges(s.Service("media").DualStack(), "9000-9999").WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.Node1.Host))
	s.Apply(media)
	s.Expect(rig.From(s.Client, media.ClusterIP().At(inRange)).Reaches(s.FarA, s.Node1.Host))
	s.Expect(rig.From(s.Node1.Host, media.ClusterIP().At(inRange)).Reaches(s.FarA, s.Node1.Host))

	s.Stop(s.Node1)
	wantExit(t, s.Exec(s.Node1, rig.Flags("--cleanup")), 0)
	if left := matches(`(?m)^-A -f .*`, s.KernelState(s.Node1)); len(left) != 1 || left[0] != theirs {
		t.Errorf("--cleanup has left %q, want only %q", left, theirs)
	}
}

func TestPortRangesAreRepaired(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t, auditingEvery(2*time.Second))
	media := withRanges(s.Service("media").DualStack(), "9000-9999").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(media)
	for _, damage := range []string{"nft flush ruleset", "nft flush table ip ipvs-proxy", "nft flush map ip ipvs-proxy port-ranges", "ipvsadm -C"} {
		s.Run(s.Node1.Host, "%s", damage)
		s.Eventually(func() error {
			if !s.Try(s.Client, media.ClusterIP().At(inRange)) {
				return fmt.Errorf("no answer after %q", damage)
			}
			return nil
		})
	}
}
