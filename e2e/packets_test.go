//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestPacketOutsideTheWindowResetsNothing(t *testing.T) {
	s := rig.Begin(t)
	far := balancerOf(s, "far", s.FarA)
	near := balancerOf(s, "near", s.PodA)
	steered := balancerOf(s, "steered", s.FarA).With(policyExternalLocal)
	s.Apply(far, near, steered)
	waitBalancerBound(s, s.Node1, steered)
	for _, path := range []struct {
		from    *rig.Host
		to      rig.Target
		backend *rig.Host
	}{
		{s.Client, far.ClusterIP(), s.FarA},
		{s.Client, far.LoadBalancerIP(), s.FarA},
		{s.Outside, far.NodePort(s.Node1), s.FarA},
		{s.Outside, near.LoadBalancerIP(), s.PodA},
		{s.Node1.Host, far.ClusterIP(), s.FarA},
		{s.Node1.Host, near.ClusterIP(), s.PodA},
		{s.Client, steered.LoadBalancerIP(), s.FarA},
		{s.Node1.Host, steered.LoadBalancerIP(), s.FarA},
	} {
		for _, target := range path.to.BothFamilies() {
			for _, sender := range []*rig.Host{path.backend, path.from} {
				flow := s.Hold(path.from, target, path.backend)
				s.SendStray(flow, sender)
				s.Survives(flow, path.backend, "a stray segment from "+sender.Name)
			}
		}
	}

	// Conntrack calls every packet invalid of a connection whose requests go round the node.
	s.RunAtEnd(s.Outside, "ip route del %s", s.FarA.Addrs.V4)
	s.Run(s.Outside, "ip route add %s via %s", s.FarA.Addrs.V4, s.Node1.Addrs.V4)
	s.SetSysctl(s.Node1.Host, "net.ipv4.conf.eth0.send_redirects", "0")
	s.Hold(s.FarA, s.Outside.Addrs.At(rig.BackendPort), s.Outside)
}

func TestPacketLargerThanTheMTU(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA)
	steered := balancerOf(s, "steered", s.FarA).With(policyExternalLocal)
	s.Apply(web, steered)
	waitBalancerBound(s, s.Node1, steered)
	targets := []rig.Target{web.ClusterIP(), web.ExternalIP(), steered.LoadBalancerIP()}
	// The node's own addresses need a kernel that lets a rule clear "don't fragment".
	addNeighbourTable(s, s.Node1, "chain out { type filter hook output priority 0; udp dport %d ip frag-off set 0 counter; }", rig.OtherBackendPort)
	s.Ask(s.Node1.Host, s.PodA.Addrs.At(rig.OtherBackendPort).UDP())
	if strings.Contains(s.Run(s.Node1.Host, "nft list table inet neighbour"), "packets 1 ") {
		targets = append(targets, web.NodePort(s.Node1))
	}
	t.Log("trying", targets)
	for _, target := range targets {
		flow := s.Open(s.Node1.Host, target.UDP())
		for _, size := range []int{2000, 1, 30000} {
			s.AnswersDatagram(flow, size)
		}
	}
}
