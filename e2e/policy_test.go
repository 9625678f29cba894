//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func policyExternalLocal(svc *corev1.Service) {
	svc.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

func policyInternalLocal(svc *corev1.Service) {
	svc.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
}

// balancerOf is a dual-stack Service with every kind of address.
func balancerOf(s *rig.Scenario, name string, backends ...*rig.Host) *rig.Service {
	var endpoints []rig.Endpoint
	for _, backend := range backends {
		endpoints = append(endpoints, rig.Ready(backend))
	}
	return s.Service(name).DualStack().AsLoadBalancer().WithExternalIP().WithEndpoints(endpoints...)
}

func externalTargets(s *rig.Scenario, svc *rig.Service) []rig.Target {
	return []rig.Target{svc.LoadBalancerIP(), svc.ExternalIP(), svc.NodePort(s.Node1)}
}

func TestPolicyExternalLocal(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2)
	node1 := s.Node1.Host
	both := balancerOf(s, "both", s.PodA, s.FarA).With(policyExternalLocal)
	far := balancerOf(s, "far", s.FarA).With(policyExternalLocal)
	s.Apply(both, far)
	waitBalancerBound(s, s.Node1, far)

	paths := []rig.Path{
		rig.From(s.Outside, both.ClusterIP()).Reaches(s.PodA, s.FarA).As(node1),
		rig.From(s.Outside, far.NodePort(s.Node2)).Reaches(s.FarA).As(s.Outside),
	}
	for _, to := range externalTargets(s, both) {
		paths = append(paths,
			rig.From(s.Outside, to).Reaches(s.PodA).As(s.Outside),
			rig.From(s.Client, to).Reaches(s.PodA, s.FarA).As(s.Client),
			rig.From(node1, to).Reaches(s.PodA, s.FarA).As(node1))
	}
	for _, to := range externalTargets(s, far) {
		paths = append(paths,
			rig.From(s.Outside, to).Dropped(),
			rig.From(s.Client, to).Reaches(s.FarA).As(s.Client),
			rig.From(node1, to).Reaches(s.FarA).As(node1))
	}
	s.Expect(paths...)
}

func TestPolicyLocalNodePortFromAnotherNode(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2)
	near := balancerOf(s, "near", s.PodA).With(policyExternalLocal)
	far := balancerOf(s, "far", s.FarA).With(policyExternalLocal)
	s.Apply(near, far)
	waitBalancerBound(s, s.Node1, far)
	waitBalancerBound(s, s.Node2, far)
	s.Expect(
		rig.From(s.FarClient, near.NodePort(s.Node1)).Reaches(s.PodA).As(s.FarClient),
		rig.From(s.FarClient, far.NodePort(s.Node1)).Dropped(),
		rig.From(s.FarA, far.NodePort(s.Node1)).Dropped(),
		rig.From(s.PodA, near.LoadBalancerIP()).Reaches(s.PodA).As(s.Node1.Host),
		rig.From(s.FarClient, near.LoadBalancerIP()).Reaches(s.PodA).As(s.FarClient),
		rig.From(s.Node2.Host, near.NodePort(s.Node1)).Reaches(s.PodA).As(s.Node2.Host),
		rig.From(s.Node2.Host, far.NodePort(s.Node1)).Dropped(),
	)
}

func TestPolicyInternalLocal(t *testing.T) {
	s := rig.Begin(t)
	both := balancerOf(s, "both", s.PodA, s.FarA).With(policyInternalLocal)
	far := balancerOf(s, "far", s.FarA).With(policyInternalLocal)
	twice := balancerOf(s, "twice", s.PodA, s.FarA).With(policyInternalLocal).With(policyExternalLocal)
	s.Apply(both, far, twice)
	waitBalancerBound(s, s.Node1, twice)
	var paths []rig.Path
	for _, from := range threeClients(s) {
		paths = append(paths,
			rig.From(from, both.ClusterIP()).Reaches(s.PodA),
			rig.From(from, far.ClusterIP()).Dropped(),
			rig.From(from, far.LoadBalancerIP()).Reaches(s.FarA).As(s.Node1.Host),
			rig.From(from, twice.LoadBalancerIP()).Reaches(s.PodA))
	}
	s.Expect(paths...)
}

// threeClients returns a pod, the node and the outside client.
func threeClients(s *rig.Scenario) []*rig.Host { return []*rig.Host{s.Client, s.Node1.Host, s.Outside} }

func TestPolicyTellsPodsFromOthers(t *testing.T) {
	for _, c := range []struct {
		name          string
		edit          func(*rig.Configuration)
		masqueradeAll bool
	}{
		{name: "ClusterCIDR", edit: func(*rig.Configuration) {}},
		{name: "NodeCIDR", edit: func(c *rig.Configuration) {
			c.DetectLocalMode = "NodeCIDR"
			c.ClusterCIDR = ""
		}},
		{name: "BridgeInterface", edit: func(c *rig.Configuration) {
			c.DetectLocalMode = "BridgeInterface"
			c.DetectLocal = v1alpha1.DetectLocalConfiguration{BridgeInterface: "veth-client"}
		}},
		{name: "InterfaceNamePrefix", edit: func(c *rig.Configuration) {
			c.DetectLocalMode = "InterfaceNamePrefix"
			c.DetectLocal = v1alpha1.DetectLocalConfiguration{InterfaceNamePrefix: "veth-"}
		}},
		{name: "masqueradeAll", edit: func(c *rig.Configuration) { c.IPTables.MasqueradeAll = true }, masqueradeAll: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := rig.Begin(t, rig.Config(c.edit))
			far := balancerOf(s, "far", s.FarA).With(policyExternalLocal)
			s.Apply(far)
			waitBalancerBound(s, s.Node1, far)
			pod := s.Client
			if c.masqueradeAll {
				pod = s.Node1.Host
			}
			s.Expect(
				rig.From(s.Outside, far.LoadBalancerIP()).Dropped(),
				rig.From(s.Client, far.ClusterIP()).Reaches(s.FarA).As(pod),
				rig.From(s.Outside, far.ClusterIP()).Reaches(s.FarA).As(s.Node1.Host),
				rig.From(s.Node1.Host, far.ClusterIP()).Reaches(s.FarA).As(s.Node1.Host),
				rig.From(s.Client, far.LoadBalancerIP()).Reaches(s.FarA).As(s.Client),
			)
		})
	}
}
