//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestTerminatingEndpointDrains(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	targets := []rig.Target{web.ClusterIP(), web.ClusterIP().IPv6(), web.ClusterIP().SCTP(), web.ClusterIP().UDP()}
	var flows []*rig.Flow
	for _, target := range targets {
		flows = append(flows, s.Hold(s.Client, target, s.PodA))
	}

	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.PodB))

	for _, target := range targets {
		s.HasWeights(s.Node1, target, rig.Weights{s.PodA: 0, s.PodB: 1})
		s.Reaches(s.Client, target, s.PodB)
	}
	s.StaysOn(s.PodA, flows...)
}

func TestUnreadyEndpointKeepsOnlyItsConnections(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	tcp := s.Hold(s.Client, web.ClusterIP(), s.PodA)
	udp := s.Hold(s.Client, web.ClusterIP().UDP(), s.PodA)

	s.SetEndpoints(web, rig.NotReady(s.PodA), rig.Ready(s.PodB))

	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodA: 0, s.PodB: 1})
	s.HasWeights(s.Node1, web.ClusterIP().UDP(), rig.Weights{s.PodB: 1})
	s.GetsWeights(s.Node1, web.ClusterIP().SCTP(), rig.Weights{s.PodB: 1}) // it had no connection
	s.StaysOn(s.PodA, tcp)
	s.MovesTo(s.PodB, udp)
}

func TestDrainTimeoutEndsOnlyDeletedPods(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t, rig.Flags("--drain-timeout=2s"))
	deleted := s.Service("deleted").WithEndpoints(rig.Ready(s.PodA))
	deselected := s.Service("deselected").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(deleted, deselected)
	s.Hold(s.Client, deleted.ClusterIP(), s.PodA)
	flow := s.Hold(s.Client, deselected.ClusterIP(), s.PodA)

	s.SetEndpoints(deselected, rig.Ready(s.PodB))
	s.SetEndpoints(deleted, rig.Terminating(s.PodA), rig.Ready(s.PodB))
	s.SetEndpoints(deleted, rig.Ready(s.PodB))

	// The deselected pod left first, so a deadline would have hit it by then.
	s.GetsWeights(s.Node1, deleted.ClusterIP(), rig.Weights{s.PodB: 1})
	s.HasWeights(s.Node1, deselected.ClusterIP(), rig.Weights{s.PodA: 0, s.PodB: 1})
	s.StaysOn(s.PodA, flow)

	flow.Close()
	s.GetsWeights(s.Node1, deselected.ClusterIP(), rig.Weights{s.PodB: 1})
}

func TestDeletedPodKeepsConnectionsUntilTheTimeout(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Terminating(s.PodA))
	s.Apply(web)
	tcp := s.Hold(s.Client, web.ClusterIP(), s.PodA)
	udp := s.Hold(s.Client, web.ClusterIP().UDP(), s.PodA)

	s.SetEndpoints(web, rig.Ready(s.PodB))

	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodA: 0, s.PodB: 1})
	s.StaysOn(s.PodA, tcp)
	s.MovesTo(s.PodB, udp)
}

func TestDrainingEndpointComesBack(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	wantSameObjects := useOnce(t, s, web.ClusterIP(), s.PodA)

	s.SetEndpoints(web, rig.Ready(s.PodB))
	s.Reaches(s.Client, web.ClusterIP(), s.PodB)
	s.SetEndpoints(web, rig.Ready(s.PodA), rig.Ready(s.PodB))

	wantSameObjects()
	s.Reaches(s.Client, web.ClusterIP(), s.PodA, s.PodB)
}

func TestRestartInMidDrain(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	tcp := s.Hold(s.Client, web.ClusterIP(), s.PodA)
	udp := s.Hold(s.Client, web.ClusterIP().UDP(), s.PodA)
	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.PodB))

	s.Kill(s.Node1)
	s.SetEndpoints(web, rig.Ready(s.PodB))
	s.Start(s.Node1)

	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodA: 0, s.PodB: 1})
	s.HasWeights(s.Node1, web.ClusterIP().UDP(), rig.Weights{s.PodB: 1})
	s.StaysOn(s.PodA, tcp)
	s.MovesTo(s.PodB, udp)
}

func TestTerminatingEndpointsAreTheLastResort(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Terminating(s.PodA), rig.NotReady(s.PodB))
	s.Apply(web)
	s.Reaches(s.Client, web.ClusterIP(), s.PodA)

	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.PodB))
	s.Reaches(s.Client, web.ClusterIP(), s.PodB)
}

func TestLastEndpointDrainsWhileNewConnectionsAreRefused(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	flow := s.Hold(s.Client, web.ClusterIP(), s.PodA)

	s.SetEndpoints(web, rig.NotReady(s.PodA))

	s.Refused(s.Client, web.ClusterIP())
	s.StaysOn(s.PodA, flow)
}

func TestPassedOverEndpointDrains(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	tcp := s.Hold(s.Client, web.ClusterIP(), s.FarA)
	udp := s.Hold(s.Client, web.ClusterIP().UDP(), s.FarA)

	s.Apply(web.WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.PodA)).With(func(svc *corev1.Service) {
		svc.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	}))

	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.FarA: 0, s.PodA: 1})
	s.HasWeights(s.Node1, web.ClusterIP().UDP(), rig.Weights{s.FarA: 0, s.PodA: 1})
	s.StaysOn(s.FarA, tcp, udp)
}

func TestADrainsDeadlineOutlivesRestarts(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").Annotated("drain-timeout", "4s").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Hold(s.Client, web.ClusterIP(), s.PodA)
	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.PodB))
	over := time.Now().Add(5 * time.Second)

	for time.Now().Before(over) {
		s.Kill(s.Node1)
		s.Start(s.Node1)
	}
	s.Kill(s.Node1)
	s.Start(s.Node1)

	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodB: 1})
}

func TestSteeredFlowsDrainAsOthersDo(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA).With(policyExternalLocal).Annotated("drain-timeout", "1s")
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	tcp := s.Hold(s.Client, web.LoadBalancerIP(), s.FarA)
	udp := s.Hold(s.Client, web.LoadBalancerIP().UDP(), s.FarA)
	s.SetEndpoints(web, rig.Terminating(s.FarA), rig.Ready(s.FarB))
	healthy := s.Hold(s.Client, web.LoadBalancerIP().UDP(), s.FarB)

	waitUntracked(s, tcp, udp)

	wantTracked(t, s, healthy)
	s.Unanswered(tcp)
	s.MovesTo(s.FarB, udp)
}
