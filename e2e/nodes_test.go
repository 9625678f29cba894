//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func externalIPsOf(addrs rig.Addrs) func(*corev1.Service) {
	return func(svc *corev1.Service) { svc.Spec.ExternalIPs = []string{addrs.V4.String(), addrs.V6.String()} }
}

func bindsAddress(s *rig.Scenario, node *rig.Node, addr netip.Addr) bool {
	return strings.Contains(s.Run(node.Host, "ip -oneline address show kube-ipvs0"), " "+addr.String()+"/")
}

// waitBalancerBound covers what Sync does not: a proxy's first external address waits for the list of Nodes.
func waitBalancerBound(s *rig.Scenario, node *rig.Node, svc *rig.Service) {
	s.Eventually(func() error {
		for _, target := range svc.LoadBalancerIP().BothFamilies() {
			if addr := target.AddrPort().Addr(); !bindsAddress(s, node, addr) {
				return fmt.Errorf("%s is not bound", addr)
			}
		}
		return nil
	})
	s.Sync()
}

func TestNodeAddressAsExternalIP(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2)
	own := balancerOf(s, "own", s.FarA).With(externalIPsOf(s.Node1.Addrs))
	other := balancerOf(s, "other", s.PodA).With(externalIPsOf(s.Node2.Addrs))
	s.Apply(own, other)
	var paths []rig.Path
	for _, from := range threeClients(s) {
		paths = append(paths,
			rig.From(from, s.Node1.Addrs.At(rig.ServicePort)).Reaches(s.FarA),
			rig.From(from, s.Node2.Addrs.At(rig.ServicePort)).Reaches(s.PodA),
			rig.From(from, s.Node1.Addrs.At(rig.BackendPort)).Reaches(s.Node1.Host),
			rig.From(from, s.Node2.Addrs.At(rig.BackendPort)).Reaches(s.Node2.Host))
	}
	s.Expect(paths...)
}

func TestNodeWatchCanBeTurnedOff(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2, rig.Flags("--watch-nodes=false"))
	web := balancerOf(s, "web", s.PodA)
	addr := web.ExternalIP().Addrs.V4
	third := s.Node2.Object()
	third.Name = "node3"
	third.Spec = corev1.NodeSpec{}
	third.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: addr.String()}}
	s.ApplyObjects(append([]rig.Object{third}, web.Objects()...)...)

	s.Reaches(s.Outside, web.LoadBalancerIP(), s.PodA) // bound, so the watch has synced
	watching := bindsAddress(s, s.Node1, addr)
	blind := bindsAddress(s, s.Node2, addr)
	if watching || !blind {
		t.Errorf("a third node's address is bound: %t with the watch and %t without, want only without", watching, blind)
	}
	s.Reaches(s.Client, web.ExternalIP(), s.PodA)
	s.Reaches(s.FarClient, web.ExternalIP(), s.PodA)
}

// addFloatingAddress gives a node a second address on the LAN, as keepalived does.
func addFloatingAddress(s *rig.Scenario, node *rig.Node, last string) rig.Addrs {
	addrs := rig.Addrs{V4: netip.MustParseAddr("192.0.2." + last), V6: netip.MustParseAddr("2001:db8::" + last)}
	s.RunAtEnd(node.Host, "ip address del %s/32 dev eth0; ip address del %s/128 dev eth0", addrs.V4, addrs.V6)
	s.Run(node.Host, "ip address add %s/32 dev eth0; ip address add %s/128 dev eth0 preferred_lft 0", addrs.V4, addrs.V6)
	return addrs
}

func TestNodePortsFollowAFloatingAddress(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA)
	s.Apply(web)
	port := web.NodePort(s.Node1).Port
	floating := addFloatingAddress(s, s.Node1, "200")
	for _, target := range floating.At(port).BothFamilies() {
		s.GetsWeights(s.Node1, target, rig.Weights{s.FarA: 1})
	}
	s.Sync()
	for _, from := range threeClients(s) {
		s.Expect(rig.From(from, floating.At(port)).Reaches(s.FarA))
	}

	localhost := rig.Addrs{V4: netip.MustParseAddr("127.0.0.1"), V6: netip.IPv6Loopback()}
	for _, target := range localhost.At(port).BothFamilies() {
		s.Refused(s.Node1.Host, target)
		s.Refused(s.Node1.Host, target.UDP())
	}
	if got := s.Sysctl(s.Node1.Host, "net.ipv4.conf.all.route_localnet"); got != "0" {
		t.Errorf("route_localnet is %s, want 0", got)
	}
}

func TestNodePortAddresses(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	port := web.NodePort(s.Node2).Port
	floating := addFloatingAddress(s, s.Node2, "201")
	s.Apply(web)
	for _, c := range []struct {
		setting      []string
		open, closed rig.Addrs
	}{
		{[]string{"192.0.2.200/30", "2001:db8::200/120"}, floating, s.Node2.Addrs},
		{[]string{"primary"}, s.Node2.Addrs, floating},
	} {
		s.Start(s.Node2, rig.Config(func(config *rig.Configuration) { config.NodePortAddresses = c.setting }))
		for _, from := range []*rig.Host{s.FarClient, s.Node2.Host, s.Outside} {
			s.Expect(rig.From(from, c.open.At(port)).Reaches(s.PodA), rig.From(from, c.closed.At(port)).Refused())
		}
	}
}
