//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestClusterIP(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA), rig.NotReady(s.PodB))
	s.Apply(web)

	for _, target := range web.ClusterIP().BothFamilies() {
		for _, from := range []*rig.Host{s.Client, s.Node1.Host, s.Outside} {
			s.Reaches(from, target, s.PodA, s.FarA)
			s.Reaches(from, target.UDP(), s.PodA, s.FarA)
		}
	}
}

func TestExternalAddresses(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsLoadBalancer().WithExternalIP().WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)

	for _, address := range []rig.Target{web.NodePort(s.Node1), web.ExternalIP(), web.LoadBalancerIP()} {
		for _, target := range address.BothFamilies() {
			for _, from := range []*rig.Host{s.Client, s.Node1.Host, s.Outside} {
				s.Reaches(from, target, s.PodA, s.FarA)
			}
			s.Reaches(s.Outside, target.UDP(), s.PodA, s.FarA)
		}
	}
}

func TestSCTP(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsNodePort().WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)

	for _, family := range rig.Families {
		s.Reaches(s.Client, web.ClusterIP().SCTP().In(family), s.PodA, s.FarA)
		s.Reaches(s.Outside, web.NodePort(s.Node1).SCTP().In(family), s.PodA, s.FarA)
	}
}

func TestIPv6OnlyService(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").IPv6Only().AsNodePort().WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)

	s.Reaches(s.Client, web.ClusterIP(), s.FarA)
	s.Reaches(s.Outside, web.NodePort(s.Node1), s.FarA)
	s.Refused(s.Outside, web.NodePort(s.Node1).In(corev1.IPv4Protocol))
}

func TestEachPortHasItsOwnTargetPort(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithPort("admin", corev1.ProtocolTCP, 81, rig.OtherBackendPort).WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)

	for port, want := range map[uint16]uint16{rig.ServicePort: rig.BackendPort, 81: rig.OtherBackendPort} {
		if got := s.Ask(s.Client, web.ClusterIP().At(port)).Backend.Port(); got != want {
			t.Errorf("port %d leads to port %d, want %d", port, got, want)
		}
	}
}

func TestAffinityKeepsAClientOnOneEndpoint(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithAffinity(time.Minute).WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)

	for _, target := range web.ClusterIP().BothFamilies() {
		first := s.PodA
		second := s.FarA
		if !first.Addrs.Has(s.Ask(s.Client, target).Backend.Addr()) {
			first, second = second, first
		}
		s.Reaches(s.Client, target, first)
		s.Reaches(s.PodB, target, second)
	}
}

func TestPodReachesItself(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)

	for _, target := range web.ClusterIP().BothFamilies() {
		s.SeenAs(s.PodA, target, s.Node1.Host)
		s.SeenAs(s.PodA, target.UDP(), s.Node1.Host)
	}
}

func TestMasquerade(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsLoadBalancer().WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)

	node := s.Node1.Host
	for _, family := range rig.Families {
		s.SeenAs(s.Client, web.ClusterIP().In(family), s.Client)
		s.SeenAs(node, web.ClusterIP().In(family), node)
		s.SeenAs(s.Outside, web.ClusterIP().In(family), node)
		s.SeenAs(s.Outside, web.NodePort(s.Node1).In(family), node)
		s.SeenAs(s.Client, web.LoadBalancerIP().In(family), node)
	}
}

func TestServiceWithoutEndpointsRefuses(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsLoadBalancer().WithEndpoints(rig.NotReady(s.PodA))
	s.Apply(web)

	for _, address := range []rig.Target{web.ClusterIP(), web.NodePort(s.Node1), web.LoadBalancerIP()} {
		for _, target := range address.BothFamilies() {
			for _, from := range []*rig.Host{s.Client, s.Node1.Host, s.Outside} {
				s.Refused(from, target)
			}
		}
	}
	s.SetEndpoints(web, rig.Ready(s.PodA))
	s.Reaches(s.Client, web.ClusterIP(), s.PodA)
	s.Reaches(s.Outside, web.NodePort(s.Node1).IPv6(), s.PodA)
}

func TestTwoNodesEachWithAProxy(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2)
	web := s.Service("web").DualStack().AsNodePort().WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)

	for _, family := range rig.Families {
		s.Reaches(s.Client, web.ClusterIP().In(family), s.PodA, s.FarA)
		s.Reaches(s.FarClient, web.ClusterIP().In(family), s.PodA, s.FarA)
		s.Reaches(s.Outside, web.NodePort(s.Node2).In(family), s.PodA, s.FarA)
		s.Reaches(s.Client, web.NodePort(s.Node2).In(family), s.PodA, s.FarA)
	}
}
