//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// onlyFrom sets the annotation source-ranges to the addresses of some hosts.
func onlyFrom(svc *rig.Service, hosts ...*rig.Host) *rig.Service {
	var ranges []string
	for _, h := range hosts {
		ranges = append(ranges, fmt.Sprintf("%s/32,%s/128", h.Addrs.V4, h.Addrs.V6))
	}
	return svc.Annotated("source-ranges", strings.Join(ranges, ","))
}

func onEdgeNodes(svc *rig.Service) *rig.Service { return svc.Annotated("node-selector", "edge=yes") }

func labelAsEdge(s *rig.Scenario, node *rig.Node) {
	object := node.Object()
	object.Labels["edge"] = "yes"
	s.ApplyObjects(object)
}

// fromOutside returns the paths from an outside host to all external addresses of a Service. Without a backend, they are dropped.
func fromOutside(s *rig.Scenario, from *rig.Host, svc *rig.Service, backends ...*rig.Host) (paths []rig.Path) {
	for _, target := range externalTargets(s, svc) {
		if len(backends) == 0 {
			paths = append(paths, rig.From(from, target).Dropped())
		} else {
			paths = append(paths, rig.From(from, target).Reaches(backends...))
		}
	}
	return paths
}

// secondOutsider returns Node2, which runs no proxy, with routes to a Service's external addresses by way of Node1.
func secondOutsider(s *rig.Scenario, svc *rig.Service) *rig.Host {
	for _, target := range append(svc.LoadBalancerIP().BothFamilies(), svc.ExternalIP().BothFamilies()...) {
		s.Run(s.Node2.Host, "ip route add %s via %s", target.AddrPort().Addr(), s.Node1.Addrs.In(target.Family))
		s.RunAtEnd(s.Node2.Host, "ip route del %s", target.AddrPort().Addr())
	}
	return s.Node2.Host
}

func TestExposureSourceRanges(t *testing.T) {
	s := rig.Begin(t, rig.Mode("iptables")) // which has NodePorts on 127.0.0.1
	web := onlyFrom(balancerOf(s, "web", s.FarA), s.Outside)
	stranger := secondOutsider(s, web)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	localhost := rig.Addrs{V4: netip.MustParseAddr("127.0.0.1")}.At(web.NodePort(s.Node1).Port)
	s.Expect(slices.Concat(fromOutside(s, s.Outside, web, s.FarA), fromOutside(s, stranger, web), fromOutside(s, s.Client, web))...)
	s.Expect(rig.From(s.Client, web.ClusterIP()).Reaches(s.FarA), rig.From(s.Node1.Host, web.NodePort(s.Node1)).Dropped())
	s.Dropped(s.Node1.Host, localhost)

	s.Apply(onlyFrom(web, s.Outside, s.Node1.Host).With(admittingHosts(stranger, s.Node1.Host)))
	s.Reaches(s.Node1.Host, localhost, s.FarA)
	s.Expect(append(fromOutside(s, s.Node1.Host, web, s.FarA),
		rig.From(s.Outside, web.NodePort(s.Node1)).Reaches(s.FarA),
		rig.From(s.Outside, web.LoadBalancerIP()).Dropped(),
		rig.From(stranger, web.LoadBalancerIP()).Dropped())...)
	s.NeverAnswered([]*rig.Host{stranger}, web.NodePort(s.Node1), func() {
		s.Start(s.Node1, rig.Mode("iptables"))
		s.Frozen(s.Node1, func() {
			s.Run(s.Node1.Host, "ipset flush")
			s.Dropped(stranger, web.NodePort(s.Node1))
		})
	})

	s.Apply(web.Annotated("source-ranges", "the office"))
	s.Expect(fromOutside(s, s.Outside, web)...)
}

func TestExposureNodeSelector(t *testing.T) {
	rig.Slow(t)
	const healthPort = 30901
	s := rig.Begin(t)
	web := onEdgeNodes(balancerOf(s, "web", s.FarA))
	checked := onEdgeNodes(checkedService(s, healthPort, s.PodA))
	s.Apply(web, checked)
	waitBalancerBound(s, s.Node1, checked)

	s.Expect(slices.Concat(fromOutside(s, s.Outside, web), fromOutside(s, s.Outside, checked),
		fromOutside(s, s.Client, web, s.FarA), fromOutside(s, s.Node1.Host, web, s.FarA))...)
	s.Expect(rig.From(s.Node2.Host, web.NodePort(s.Node1)).Reaches(s.FarA), rig.From(s.FarClient, web.NodePort(s.Node1)).Reaches(s.FarA))
	s.Responds(s.Outside, s.Node1.Addrs.At(healthPort), "/", http.StatusServiceUnavailable)
	wantExit(t, dump(s, s.Node1, "default/web", "--rejected"), 0, "default/web +node_selector")
	wantExit(t, dump(s, s.Node1, "default/web", "--explain"), 0, "From outside, a connection is dropped: the node selector")

	s.NeverAnswered([]*rig.Host{s.Outside}, web.NodePort(s.Node1), func() {
		s.AlwaysAnswered([]*rig.Host{s.Node2.Host}, web.NodePort(s.Node1), func() { s.Start(s.Node1) })
	})
	s.Run(s.Node1.Host, "nft flush set ip ipvs-proxy unexposed")
	waitForState(s, s.Node1, web.LoadBalancerIP().Addrs.V4.String()+" . tcp . 80", true)

	labelAsEdge(s, s.Node1)
	s.Expect(append(fromOutside(s, s.Outside, web, s.FarA), fromOutside(s, s.Outside, checked, s.PodA)...)...)
	s.Responds(s.Outside, s.Node1.Addrs.At(healthPort), "/", http.StatusOK)
	waitForState(s, s.Node1, "unexposed", false)
}

func TestExposureNodeSelectorTakesTunnelledClients(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2)
	t.Cleanup(func() {
		s.Kill(s.Node1)
		wantExit(t, s.Exec(s.Node1, rig.Flags("--cleanup")), 0)
	})
	labelAsEdge(s, s.Node1)
	web := onEdgeNodes(direct(balancerOf(s, "web", s.FarA)))
	applyDirect(s, []*rig.Node{s.Node1, s.Node2}, web)

	for _, target := range web.LoadBalancerIP().BothFamilies() {
		s.SeenAs(s.Outside, target, s.Outside)
	}
	s.Expect(rig.From(s.Outside, web.NodePort(s.Node2)).Dropped())
}

func TestExposurePing(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA)
	stranger := secondOutsider(s, web)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	outside := append(s.Pingers(s.Outside, web.LoadBalancerIP()), s.Pingers(s.Outside, web.ExternalIP())...)
	node := s.Pingers(s.Node1.Host, web.LoadBalancerIP())
	strangers := s.Pingers(stranger, web.ExternalIP())
	all := slices.Concat(outside, node, strangers, s.Pingers(s.Client, web.LoadBalancerIP()))
	s.PingUnanswered(outside...)

	s.Apply(web.Annotated("ping", "true"))
	s.PingAnswered(all...)
	s.PingUnanswered(s.Pingers(s.Client, web.ClusterIP())...)
	s.Start(s.Node1)
	s.PingAnswered(all...)

	s.SetEndpoints(web, rig.NotReady(s.FarA))
	s.PingUnanswered(all...)
	s.PingAnswered(s.Pingers(s.Outside, web.NodePort(s.Node1))...)

	s.Apply(onlyFrom(web, s.Outside, s.Node1.Host).WithEndpoints(rig.Ready(s.FarA)))
	s.PingAnswered(append(outside, node...)...)
	s.PingUnanswered(strangers...)

	lan := fmt.Sprintf("%s/24,%s/64", stranger.Addrs.V4, stranger.Addrs.V6)
	sharer := balancerOf(s, "sharer", s.FarB).Annotated("ping", "true").Annotated("source-ranges", lan).With(func(svc *corev1.Service) {
		svc.Spec.ExternalIPs = web.Object().Spec.ExternalIPs
	}).WithPort("own", corev1.ProtocolTCP, 81, rig.BackendPort)
	s.Apply(sharer)
	s.PingAnswered(strangers...)
	s.Delete(sharer.Object())
	s.PingUnanswered(strangers...)

	s.Apply(onEdgeNodes(web))
	s.PingUnanswered(outside...)
	waitForState(s, s.Node1, "ping-", false)
}

func TestExposurePingBehindAClosedInputChain(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.FarA).Annotated("ping", "true")
	s.Apply(web)
	s.ComeInBy(s.Node2, web.LoadBalancerIP())
	firewall := hostFirewall{s, "nft"}
	s.Run(s.Node2.Host, "iptables-nft -A INPUT -s 192.0.2.1 -j ACCEPT; for n in 135 136; do ip6tables-nft -A INPUT -p ipv6-icmp --icmpv6-type $n -j ACCEPT; done")
	firewall.run("$p -P INPUT DROP")
	outside := s.Pingers(s.Outside, web.LoadBalancerIP())

	s.Start(s.Node2)
	waitBalancerBound(s, s.Node2, web)
	s.PingAnswered(slices.Concat(s.Pingers(s.FarClient, web.LoadBalancerIP()), s.Pingers(s.Node2.Host, web.LoadBalancerIP()))...)
	s.PingUnanswered(outside...)

	s.Start(s.Node2, rig.Flags("--input-accept-outside"))
	s.PingAnswered(outside...)
	s.PingUnanswered(s.Pingers(s.Outside, web.NodePort(s.Node2))...)
}

func TestExposureEndsWhenKubeProxyIsBack(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	guarded := onlyFrom(balancerOf(s, "guarded", s.FarA), s.Client)
	edge := onEdgeNodes(balancerOf(s, "edge", s.FarA))
	s.Apply(guarded, edge)
	s.Start(s.Node2)
	s.Stop(s.Node2)
	s.Expect(rig.From(s.Outside, guarded.NodePort(s.Node2)).Dropped(), rig.From(s.Outside, edge.NodePort(s.Node2)).Dropped())

	s.Start(s.Node2, rig.KubeProxy("ipvs"))

	for _, svc := range []*rig.Service{guarded, edge} {
		for _, target := range svc.NodePort(s.Node2).BothFamilies() {
			s.Reaches(s.Outside, target, s.FarA)
		}
	}
}

func TestExposureIsCleanedUp(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	pinged := perPacket(balancerOf(s, "pinged", s.FarA)).Annotated("ping", "true")
	s.Apply(onlyFrom(pinged, s.Outside), onEdgeNodes(balancerOf(s, "edge", s.FarA)))
	s.Start(s.Node2)
	for _, text := range []string{"ping-clients", "unexposed", "table ip6 ipvs-proxy-per-packet"} {
		waitForState(s, s.Node2, text, true)
	}
	wantExit(t, dump(s, s.Node2, "--diff"), 0)
	s.Stop(s.Node2)

	wantExit(t, s.Exec(s.Node2, rig.Flags("--cleanup")), 0)

	if left := matches(`(?im).*ipvs.proxy.*|^create KUBE-.*`, s.KernelState(s.Node2)); len(left) > 0 {
		t.Errorf("--cleanup has left %q", left)
	}
}
