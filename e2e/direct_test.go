//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func direct(svc *rig.Service) *rig.Service { return svc.Annotated("forwarding", "direct") }

var tunnelTrace = regexp.MustCompile(`.*(tunnel|kube-ipvs-tun|direct\b| -i ).*`)

func wantNoTunnel(t *testing.T, s *rig.Scenario, node *rig.Node) {
	t.Helper()
	if found := tunnelTrace.FindAllString(s.KernelState(node), -1); found != nil {
		t.Errorf("%s has %q", node, found)
	}
}

// beginDirect starts a proxy on each of three nodes, with strict reverse-path filtering. The end cleans them up.
func beginDirect(t *testing.T, options ...rig.Option) (*rig.Scenario, []*rig.Node) {
	s := rig.BeginBare(t)
	s.AddNode3()
	nodes := []*rig.Node{s.Node1, s.Node2, s.Node3}
	for _, node := range nodes {
		s.SetSysctl(node.Host, "net.ipv4.conf.all.rp_filter", "1")
		s.Launch(node, options...)
	}
	for _, node := range nodes {
		s.WaitReady(node)
	}
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		for _, node := range nodes {
			s.Kill(node)
			wantExit(t, s.Exec(node, rig.Flags("--cleanup")), 0)
			wantNoTunnel(t, s, node)
			if value := s.Sysctl(node.Host, "net.ipv4.vs.schedule_icmp"); value != "0" {
				t.Errorf("%s is left with schedule_icmp = %s", node, value)
			}
		}
	})
	return s, nodes
}

func applyDirect(s *rig.Scenario, nodes []*rig.Node, svc *rig.Service) {
	s.Apply(svc)
	for _, node := range nodes {
		waitBalancerBound(s, node, svc)
	}
	s.Sync()
}

func allReady(hosts ...*rig.Host) (endpoints []rig.Endpoint) {
	for _, host := range hosts {
		endpoints = append(endpoints, rig.Ready(host))
	}
	return endpoints
}

// keepsLargePackets takes a frontend with one endpoint, a pod of another node than the first.
func keepsLargePackets(s *rig.Scenario, target rig.Target, pod *rig.Host) {
	s.Run(s.Outside, "ip link set eth0 gso_max_segs 1")
	s.RunAtEnd(s.Outside, "ip link set eth0 gso_max_segs 65535; ip route flush cache; ip -6 route flush cache")
	s.Run(s.Outside, "nft 'add table inet deaf; add chain inet deaf in { type filter hook input priority 0; }; add rule inet deaf in icmp type destination-unreachable drop; add rule inet deaf in icmpv6 type packet-too-big drop'")
	for _, target := range target.BothFamilies() {
		s.Uploads(s.Hold(s.Outside, target, pod))
	}
	s.Run(s.Outside, "nft delete table inet deaf")
	s.AnswersDatagram(s.Hold(s.Outside, target.UDP(), pod), 4000)
	s.DiscoversPath(s.Hold(s.Outside, target.UDP(), pod), 1472)
	s.DiscoversPath(s.Hold(s.Outside, target.UDP().IPv6(), pod), 1380)

	s.RunAtEnd(pod, "ip route flush cache; ip -6 route flush cache")
	for _, target := range target.UDP().BothFamilies() {
		s.ReportTooBig(s.Hold(s.Outside, target, pod), 1300)
		s.Eventually(func() error {
			if route := s.Run(pod, "ip route get %s", s.Outside.Addrs.In(target.Family)); !strings.Contains(route, "mtu 1300") {
				return fmt.Errorf("%s has not learnt the path's MTU: %s", pod, route)
			}
			return nil
		})
	}
}

func TestDirectConnectionsOutliveTheirFirstNode(t *testing.T) {
	rig.Slow(t)
	s, nodes := beginDirect(t, rig.Flags("--outlier-detection"))
	wantNoTunnel(t, s, s.Node1)
	const removeFilter = "for f in ip ip6; do nft add table $f filter; nft delete table $f filter; done"
	for _, node := range nodes {
		s.Run(node.Host, `for p in iptables-nft ip6tables-nft; do
			printf '*filter\n:FORWARD DROP\n-A INPUT -m conntrack --ctstate INVALID -j DROP\nCOMMIT\n' | $p-restore; done`)
		s.RunAtEnd(node.Host, removeFilter)
	}

	// Each node meets the endpoints in an order of its own, and only Node1 has one that drains.
	backends := []*rig.Host{s.FarA, s.FarB, s.ThirdPod, s.Node3.Host}
	web := direct(balancerOf(s, "web", s.ThirdPod, s.PodA))
	applyDirect(s, nodes, web)
	address := web.LoadBalancerIP()
	draining := rig.Streams(s.HoldSpread(address, 0, s.ThirdPod, s.PodA))
	s.Kill(s.Node3)
	s.SetEndpoints(web, allReady(s.ThirdPod, s.FarB, s.Node3.Host)...)
	s.SetEndpoints(web, allReady(backends...)...)
	s.Start(s.Node3, rig.Flags("--outlier-detection"))
	s.Keeps(draining)
	for _, target := range address.BothFamilies() {
		var first []string
		for _, node := range nodes {
			var order []string
			for _, server := range s.VirtualServer(node, target).RealServers {
				if server.Weight > 0 {
					order = append(order, server.Address.String())
				}
			}
			if first == nil {
				first = order
			} else if !slices.Equal(order, first) {
				t.Errorf("%s has the real servers %v, and Node1 %v", node, order, first)
			}
		}
	}

	addNeighbourTable(s, s.Node1, "chain replies { type filter hook postrouting priority 500; ip saddr %s ip daddr %s drop; ip6 saddr %s ip6 daddr %s drop; }",
		address.Addrs.V4, s.Outside.Addrs.V4, address.Addrs.V6, s.Outside.Addrs.V6)
	held := s.HoldSpread(address, 25, backends...)
	// Each other node is probed once at the start.
	if probes := s.Metric(s.Node1, probesSent) - float64(len(nodes)-1); probes > 0 {
		t.Errorf("the missing replies have led to %v probes", probes)
	}
	for _, node := range []*rig.Node{s.Node2, s.Node3, s.Node1} {
		s.ComeInBy(node, address)
		s.Keeps(held)
		held = append(held, s.HoldSpread(address, 0, backends...)...)
	}

	for _, node := range nodes[1:] {
		s.Run(node.Host, removeFilter) // there is no CNI to accept what the ordinary path routes to a pod
	}
	s.Expect(
		rig.From(s.Client, address).Reaches(backends...), rig.From(s.Node1.Host, address).Reaches(backends...),
		rig.From(s.Outside, web.NodePort(s.Node1)).Reaches(backends...).As(s.Node1.Host))
	wantExit(t, dump(s, s.Node1, "default/web", "--explain"), 0, "From outside, a connection goes to an endpoint, by tunnel", "not available for SCTP")
	wantExit(t, dump(s, s.Node1, "--diff", "--outlier-detection"), 0, "in step")
	if sloppy := s.Sysctl(s.Node1.Host, "net.ipv4.vs.sloppy_tcp"); sloppy != "0" {
		t.Errorf("sloppy_tcp is %s, for every Service", sloppy)
	}
}

func TestDirectTunnelIsNoBackDoorAndSharesTheNodeWithCalico(t *testing.T) {
	rig.Slow(t)
	s, nodes := beginDirect(t)
	web := direct(balancerOf(s, "web", s.FarA, s.Node2.Host))
	other := balancerOf(s, "other", s.FarA, s.FarB)
	s.Apply(other)
	applyDirect(s, nodes, web)
	for _, target := range web.LoadBalancerIP().BothFamilies() {
		for what, test := range map[string]struct {
			sender, endpoint *rig.Host
			target           rig.Target
			want             bool
		}{
			"a Node's packet":         {s.Node3.Host, s.FarA, target, true},
			"an outsider's":           {s.Outside, s.FarA, target, false},
			"a pod's":                 {s.FarClient, s.FarA, target, false},
			"one for another pod":     {s.Node3.Host, s.FarB, target, false},
			"one for another port":    {s.Node3.Host, s.FarA, target.At(rig.BackendPort), false},
			"one for another Service": {s.Node3.Host, s.FarA, other.LoadBalancerIP().In(target.Family), false},
			"one for the pod itself":  {s.Node3.Host, s.FarA, s.FarA.Addrs.At(rig.BackendPort).In(target.Family), false},
		} {
			if got := s.AnswersWrapped(test.sender, test.endpoint, test.target); got != test.want {
				t.Errorf("%s, to %s: answered = %t", what, test.target, got)
			}
		}
	}
	addNeighbourTable(s, s.Node3, "chain cni { type nat hook postrouting priority 100; ip saddr %s masquerade; }", s.ThirdPod.Addrs.V4)
	if s.AnswersWrapped(s.ThirdPod, s.Node2.Host, web.LoadBalancerIP()) {
		t.Error("a pod that is masqueraded passes for its node")
	}

	// As Calico sets a node up, with a rule that lets only nodes send IP in IP.
	s.SetEndpoints(web, rig.Ready(s.FarA))
	for i, node := range nodes[:2] {
		object := node.Object()
		object.Annotations = map[string]string{"projectcalico.org/IPv4IPIPTunnelAddr": fmt.Sprintf("10.244.%d.99", 1+i)}
		s.ApplyObjects(object)
		s.RunAtEnd(node.Host, "ip address flush dev tunl0; ip link set tunl0 down")
		s.Run(node.Host, "ip address add 10.244.%d.99/32 dev tunl0; ip link set tunl0 up; ip route add 10.244.%d.0/25 via %s dev tunl0 onlink", 1+i, 2-i, nodes[1-i].Addrs.V4)
		addNeighbourTable(s, node, "chain calico { type filter hook input priority 0; ip protocol 4 ip saddr != { %s, %s } drop; }", s.Node1.Addrs.V4, s.Node2.Addrs.V4)
	}
	s.Sync()
	s.SeenAs(s.Outside, web.LoadBalancerIP(), s.Outside)
	s.SeenAs(s.Client, s.FarA.Addrs.At(rig.BackendPort), s.Client)
	keepsLargePackets(s, web.LoadBalancerIP(), s.FarA)
	if strict := s.Sysctl(s.Node2.Host, "net.ipv4.conf.tunl0.rp_filter"); strict == "2" {
		t.Error("another's device has been loosened")
	}
}

func TestDirectByGUEOverVXLANAndOnAndOff(t *testing.T) {
	rig.Slow(t)
	s, nodes := beginDirect(t, rig.Flags("--direct-forwarding=gue"), auditingEvery(2*time.Second))
	addOverlay(s)
	addNeighbourTable(s, s.Node2, "chain cloud { type filter hook prerouting priority -450; meta l4proto { 4, 41 } drop; }")
	web := balancerOf(s, "web", s.FarA, s.PodA)
	applyDirect(s, nodes, web)
	address := web.LoadBalancerIP()
	ordinary := rig.From(s.Outside, address).Reaches(s.FarA, s.PodA).As(s.Node1.Host)
	held := s.HoldPaths(ordinary, ordinary)

	s.Apply(direct(web))
	held = append(held, s.HoldSpread(address, 0, s.FarA, s.PodA)...)
	s.Keeps(held)
	s.Apply(web.Annotated("forwarding", "nat"))
	s.Start(s.Node2, rig.Flags("--direct-forwarding=gue"), auditingEvery(time.Second))
	s.Expect(ordinary)
	s.Keeps(held)

	// The tunnel goes once nothing has used it for two hours.
	s.Run(s.Node2.Host, "for f in ip ip6; do nft flush set $f ipvs-proxy tunnel-received; done")
	s.Eventually(func() error {
		if found := tunnelTrace.FindAllString(s.KernelState(s.Node2), -1); found != nil {
			return fmt.Errorf("Node2 still has %q", found)
		}
		return nil
	})

	s.Apply(direct(web).WithEndpoints(rig.Ready(s.FarA)))
	keepsLargePackets(s, address, s.FarA)
	for _, damage := range []string{"ip link delete kube-ipvs-tun4; ip link set kube-ipvs-tun6 down", "sysctl -w net.ipv4.conf.kube-ipvs-tun4.rp_filter=1", "nft flush ruleset"} {
		s.Run(s.Node2.Host, "%s", damage)
		s.Eventually(func() error {
			if !s.Try(s.Outside, address) || !s.Try(s.Outside, address.IPv6()) {
				return fmt.Errorf("no answer after %q", damage)
			}
			return nil
		})
	}
}

// IPVS remembers a UDP flow, and the way to forward it, for longer than conntrack does.
func TestDirectOnAndOffSparesPausedFlowsAndNoServiceRelaysGUE(t *testing.T) {
	rig.Slow(t)
	const guePort = 6080
	s, nodes := beginDirect(t, rig.Flags("--direct-forwarding=gue"))
	web := balancerOf(s, "web", s.FarA)
	relay := s.Service("relay").WithPort("gue", corev1.ProtocolUDP, guePort, guePort).WithEndpoints(rig.Ready(s.FarA))
	s.Apply(relay)
	applyDirect(s, nodes, web)
	for _, forwarding := range []string{"direct", "nat"} {
		flows := []*rig.Flow{s.Hold(s.Outside, web.LoadBalancerIP().UDP(), s.FarA), s.Hold(s.Outside, web.LoadBalancerIP().UDP().IPv6(), s.FarA)}
		s.Apply(web.Annotated("forwarding", forwarding))
		for _, node := range nodes[:2] {
			s.Run(node.Host, "conntrack --delete -p udp || true; conntrack --delete -f ipv6 -p udp || true")
		}
		for _, flow := range flows {
			s.Survives(flow, s.FarA, "a change to "+forwarding+" and a pause")
		}
	}

	s.Apply(direct(web))
	if !s.AnswersGUE(s.Node1.Host, s.FarA.Addrs.At(guePort), web.LoadBalancerIP()) {
		t.Error("a Node's packet is not unwrapped")
	}
	if s.AnswersGUE(s.Client, relay.ClusterIP().At(guePort), web.LoadBalancerIP()) {
		t.Error("a pod passes for its node by way of a Service")
	}
}

func TestDirectKeepsTheRestOfTheServiceAPI(t *testing.T) {
	rig.Slow(t)
	s, nodes := beginDirect(t)
	web := direct(balancerOf(s, "web", s.FarA, s.FarB)).With(policyExternalLocal).Annotated("weights", "pod:farB=0")
	web.With(func(svc *corev1.Service) { svc.Spec.HealthCheckNodePort = 32099 })
	applyDirect(s, nodes, web)
	address := web.LoadBalancerIP()
	held := rig.Streams(s.HoldSpread(address, 10, s.FarA))
	s.Responds(s.Outside, s.Node1.Addrs.At(32099), "/", http.StatusServiceUnavailable)
	s.Responds(s.Outside, s.Node2.Addrs.At(32099), "/", http.StatusOK)
	s.Dropped(s.Outside, web.NodePort(s.Node1))

	s.SetEndpoints(web, rig.NotReady(s.FarA))
	s.Refused(s.Outside, address)
	s.Keeps(held)

	s.SetEndpoints(web, rig.Ready(s.FarA))
	s.Apply(web.With(func(svc *corev1.Service) {
		svc.Spec.LoadBalancerSourceRanges = []string{"198.18.0.0/24", "2001:db8::/64"}
	}))
	s.Dropped(s.Outside, address)
	s.SeenAs(s.Outside, address.IPv6(), s.Outside)

	// A node that cannot do it serves the ordinary way.
	plain := direct(balancerOf(s, "confined", s.PodA))
	s.Start(s.Node3, rig.Confined())
	applyDirect(s, nodes, plain)
	s.ComeInBy(s.Node3, plain.LoadBalancerIP())
	s.SeenAs(s.Outside, plain.LoadBalancerIP(), s.Node3.Host)
	const reason = "sysctl net.ipv4.vs.expire_nodest_conn cannot be written"
	wantExit(t, s.Exec(s.Node3, rig.Confined(), rig.Subcommand("check")), 0, "warn +direct return +"+reason)
	wantExit(t, s.Exec(s.Node3, rig.Confined(), rig.Subcommand("ipvsctl-dump"), rig.Flags("default/confined", "--explain")), 0, "forwarding is not direct: "+reason)
	s.EventuallyAfter(time.Minute, func() error {
		if events := s.Events(plain); !slices.ContainsFunc(events, func(e corev1.Event) bool {
			return e.Reason == "DirectForwardingUnavailable" && strings.Contains(e.Message, reason)
		}) {
			return fmt.Errorf("the Events are %v", events)
		}
		return nil
	})
	s.Run(s.Node3.Host, "sysctl -qw net.ipv4.vs.schedule_icmp=0") // the confined proxy has removed the tunnel, and could not do this
	s.Start(s.Node3, rig.Flags("--direct-forwarding=off"))
	s.SeenAs(s.Outside, plain.LoadBalancerIP(), s.Node3.Host)
	wantNoTunnel(t, s, s.Node3)
}

func TestDirectIsUndoneByHandBack(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := direct(balancerOf(s, "web", s.PodA))
	s.Start(s.Node2)
	applyDirect(s, []*rig.Node{s.Node2}, web)
	s.ComeInBy(s.Node2, web.LoadBalancerIP())
	s.SeenAs(s.Outside, web.LoadBalancerIP(), s.Outside)

	s.Start(s.Node2, rig.KubeProxy("ipvs"))
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("hand-back")), 0)
	wantNoTunnel(t, s, s.Node2)
	s.SeenAs(s.Outside, web.LoadBalancerIP(), s.Node2.Host)
	s.Kill(s.Node1)
	wantExit(t, s.Exec(s.Node1, rig.Flags("--cleanup")), 0)
}
