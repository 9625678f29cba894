//go:build e2e

package e2e

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func onLocalhost(s *rig.Scenario, svc *rig.Service) rig.Target {
	return rig.Loopback.At(svc.NodePort(s.Node2).Port)
}

func TestNodePortOnLocalhost(t *testing.T) {
	s := rig.BeginBare(t)
	node := s.Node2.Host
	remote := balancerOf(s, "remote", s.PodA)
	near := balancerOf(s, "near", s.FarA)
	hostNetwork := balancerOf(s, "host-network", node)
	external := balancerOf(s, "external", s.PodA).With(policyExternalLocal)
	internal := balancerOf(s, "internal", s.PodA).With(func(svc *corev1.Service) {
		svc.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	})
	empty := balancerOf(s, "empty")
	s.Apply(remote, near, hostNetwork, external, internal, empty)
	s.Start(s.Node2, rig.Mode("iptables"))

	for svc, backend := range map[*rig.Service]*rig.Host{remote: s.PodA, near: s.FarA, hostNetwork: node, external: s.PodA, internal: s.PodA} {
		s.Reaches(node, onLocalhost(s, svc), backend)
	}
	flow := s.Hold(node, onLocalhost(s, remote), s.PodA)
	s.Uploads(flow)
	if _, err := node.AskFrom(netip.AddrPortFrom(netip.MustParseAddr("10.244.2.1"), 0), onLocalhost(s, remote)); err != nil {
		t.Errorf("from the address that stands in for 127.0.0.1: %v", err)
	}
	s.Refused(node, onLocalhost(s, empty))
	s.Refused(node, onLocalhost(s, remote).UDP())
	s.Refused(node, onLocalhost(s, remote).In(corev1.IPv6Protocol))
	if got := s.Sysctl(node, "net.ipv4.conf.all.route_localnet"); got != "0" {
		t.Errorf("route_localnet is %s, which lets other hosts reach the node's loopback addresses", got)
	}

	s.Stop(s.Node2)
	s.StaysOn(s.PodA, flow)
	s.Reaches(node, onLocalhost(s, remote), s.PodA)

	s.Start(s.Node2, rig.Mode("nftables"))
	s.Refused(node, onLocalhost(s, remote))
}

func TestTakeOverKeepsConnectionsToLocalhost(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	s.SetSysctl(s.Node2.Host, "net.ipv4.conf.all.route_localnet", "0") // to undo the iptables mode's change
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.Start(s.Node2, rig.KubeProxy("iptables"))
	flow := s.Hold(s.Node2.Host, onLocalhost(s, web), s.PodA)

	load := s.NewLoad()
	load.Repeat(s.Node2.Host, onLocalhost(s, web))
	s.Start(s.Node2, rig.Mode("iptables"))
	waitKubeProxyRulesGone(s)
	load.Turns(3)
	load.Stop()
	s.StaysOn(s.PodA, flow)
}
