//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// addNeighbourTable loads another program's nftables table on a node.
func addNeighbourTable(s *rig.Scenario, node *rig.Node, format string, args ...any) {
	s.Run(node.Host, "echo 'table inet neighbour {\n%s\n}' | nft -f -", fmt.Sprintf(format, args...))
	s.RunAtEnd(node.Host, "nft 'add table inet neighbour; delete table inet neighbour'") // Node2 is wiped before this
}

func expectAllClientsReach(s *rig.Scenario, backend *rig.Host, targets ...rig.Target) {
	var paths []rig.Path
	for _, from := range threeClients(s) {
		for _, to := range targets {
			paths = append(paths, rig.From(from, to).Reaches(backend))
		}
	}
	s.Expect(paths...)
}

func TestNeighbourHostPort(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	addNeighbourTable(s, s.Node1, `
		chain hostports {
			meta l4proto { tcp, udp, sctp } th dport { 80, %d } dnat ip to %s:8080
			meta l4proto { tcp, udp, sctp } th dport { 80, %[1]d } dnat ip6 to [%[3]s]:8080
		}
		chain pre { type nat hook prerouting priority -100; fib daddr type local jump hostports; }
		chain out { type nat hook output priority -100; fib daddr type local jump hostports; }`,
		web.NodePort(s.Node1).Port, s.PodB.Addrs.V4, s.PodB.Addrs.V6)
	s.Eventually(func() error {
		if chains := s.Run(s.Node1.Host, "nft list chains"); strings.Count(chains, "chain tag-prerouting") != len(rig.Families) {
			return errors.New("the proxy has not noticed the node's first hostPort")
		}
		return nil
	})
	s.Frozen(s.Node1, func() {
		expectAllClientsReach(s, s.PodB, s.Node1.Addrs.At(rig.ServicePort))
		expectAllClientsReach(s, s.PodA, web.ClusterIP(), web.LoadBalancerIP(), web.NodePort(s.Node1))
	})
}

// Under a Local internal policy the pod is not steered, so its packets cross FORWARD.
func TestNeighbourForwardPolicyDropBeforeAnotherNodesAddress(t *testing.T) {
	s := rig.Begin(t)
	s.Start(s.Node2)
	s.RunAtEnd(s.Node1.Host, "nft delete table ip filter")
	s.Run(s.Node1.Host, "iptables-nft -P FORWARD DROP")
	web := balancerOf(s, "web", s.FarA).With(externalIPsOf(s.Node2.Addrs)).With(func(svc *corev1.Service) {
		svc.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	})
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	s.Reaches(s.Client, s.Node2.Addrs.At(rig.ServicePort), s.FarA)
}

func TestNeighbourForwardPolicyDrop(t *testing.T) {
	const syslog = 514
	s := rig.Begin(t, auditingEvery(time.Hour)) // so only a notification can tell of the new chain
	web := balancerOf(s, "web", s.FarA)
	local := balancerOf(s, "local", s.PodA).With(policyExternalLocal).WithPort("log", corev1.ProtocolUDP, syslog, syslog)
	s.RunAtEnd(s.Node1.Host, "nft delete table ip filter; nft delete table ip6 filter")
	s.Run(s.Node1.Host, "iptables-nft -P FORWARD DROP; ip6tables-nft -P FORWARD DROP")
	s.Apply(web, local)
	waitBalancerBound(s, s.Node1, local)
	s.Eventually(func() error {
		if rules := s.Run(s.Node1.Host, "iptables-nft -S; ip6tables-nft -S"); strings.Count(rules, "-A FORWARD -j IPVS-PROXY-ACCEPT") != 2 {
			return fmt.Errorf("want a jump from FORWARD in each family:\n%s", rules)
		}
		return nil
	})

	s.Expect(rig.From(s.Outside, s.PodA.Addrs.At(rig.BackendPort)).Dropped())
	expectAllClientsReach(s, s.FarA, web.ClusterIP(), web.NodePort(s.Node1))
	expectAllClientsReach(s, s.PodA, local.LoadBalancerIP())

	// A steered sender that is never answered must get more than its first datagram through.
	var sink *net.UDPConn
	if err := s.PodA.Do(func() (err error) { sink, err = net.ListenUDP("udp", &net.UDPAddr{Port: syslog}); return err }); err != nil {
		t.Fatal(err)
	}
	defer sink.Close()
	for _, target := range local.LoadBalancerIP().UDP().At(syslog).BothFamilies() {
		flow := s.Open(s.Client, target)
		for i := range 3 {
			s.Unanswered(flow)
			_ = sink.SetReadDeadline(time.Now().Add(5 * time.Second)) // fails only once closed
			if _, err := sink.Read(make([]byte, 8)); err != nil {
				t.Fatalf("datagram %d of %s: %v", i+1, flow, err)
			}
		}
	}
}

func TestNeighbourMasqueradeRule(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.Outside)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	// The port tells whose rule it was: ours never picks one below 1024.
	addNeighbourTable(s, s.Node1, `chain post { type nat hook postrouting priority 100;
		ip saddr 10.244.1.0/24 oifname eth0 meta l4proto { tcp, udp, sctp } masquerade to :600-1023
		ip6 saddr fd00:244:1::/64 oifname eth0 meta l4proto { tcp, udp, sctp } masquerade to :600-1023
	}`)
	s.Expect(
		rig.From(s.Client, web.ClusterIP()).Reaches(s.Outside).As(s.Node1.Host),
		rig.From(s.Client, web.LoadBalancerIP()).Reaches(s.Outside).As(s.Node1.Host))
	for _, family := range rig.Families {
		theirs := s.Ask(s.Client, web.ClusterIP().In(family)).Client
		ours := s.Ask(s.Client, web.LoadBalancerIP().In(family)).Client
		if theirs.Port() >= 1024 || ours.Port() < 1024 {
			t.Errorf("the backend saw %s through the ClusterIP and %s through the balancer, want the CNI's port only in the first", theirs, ours)
		}
	}
}

// addOverlay routes the pods of Node1 and Node2 over VXLAN, as flannel does.
func addOverlay(s *rig.Scenario) {
	nodes := []*rig.Node{s.Node1, s.Node2}
	for i, node := range nodes {
		s.RunAtEnd(node.Host, "ip link delete overlay")
		s.Run(node.Host, `ip -batch - <<-EOF
			link add overlay type vxlan id 1 dstport 4789 local %s remote %s
			address add 10.244.%[3]d.1/32 dev overlay
			address add fd00:244:%[3]d::1/128 dev overlay
			link set overlay up
			route add 10.244.%[4]d.0/25 via 10.244.%[4]d.1 dev overlay onlink
			route add fd00:244:%[4]d::1/128 dev overlay
			route add fd00:244:%[4]d::/80 via fd00:244:%[4]d::1 dev overlay
			EOF`, node.Addrs.V4, nodes[1-i].Addrs.V4, 1+i, 2-i)
	}
}

func TestNeighbourOverlayAndMarks(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA)
	local := balancerOf(s, "local", s.FarA).With(policyExternalLocal)
	s.Apply(web, local)
	addOverlay(s)
	// A request is lost if it has left the overlay or lost a foreign bit, or if its tunnel packet has ours.
	addNeighbourTable(s, s.Node1, `
		chain pre { type filter hook prerouting priority -150; meta mark set meta mark | 0x18001; }
		chain out { type filter hook output priority -150; udp dport 4789 meta mark & 0x4000 != 0 drop; meta mark set meta mark | 0x18001; }
		chain post { type filter hook postrouting priority 200;
			ip daddr %s oifname != overlay drop
			oifname overlay meta l4proto { tcp, udp, sctp } meta mark & 0xffffbfff != 0x18001 drop
		}`, s.FarA.Addrs.V4)
	expectAllClientsReach(s, s.FarA, web.ClusterIP(), web.LoadBalancerIP())
	s.Expect(
		rig.From(s.Client, web.LoadBalancerIP()).Reaches(s.FarA).As(s.Node1.Host),
		rig.From(s.Client, local.LoadBalancerIP()).Reaches(s.FarA).As(s.Client),
		rig.From(s.Node1.Host, local.LoadBalancerIP()).Reaches(s.FarA).As(s.Node1.Host))
}

func TestNeighbourHoldsAServiceAddress(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	var daemon net.Listener
	if err := s.Node1.Do(func() (err error) { daemon, err = net.Listen("tcp", ":6443"); return err }); err != nil {
		t.Fatal(err)
	}
	defer daemon.Close()
	dns := web.ClusterIP()
	vip := web.LoadBalancerIP()
	s.RunAtEnd(s.Node1.Host, "ip link delete held || true")
	s.Run(s.Node1.Host, "ip link add held type dummy; for a in %s %s %s %s; do ip address add $a dev held; done",
		dns.Addrs.V4, dns.Addrs.V6, vip.Addrs.V4, vip.Addrs.V6)
	s.Sync()
	expectAllClientsReach(s, s.PodA, vip)
	s.Refused(s.Client, dns) // it is left to the neighbour, who does not listen there
	otherPorts := append(dns.At(6443).BothFamilies(), vip.At(6443).BothFamilies()...)
	for _, target := range otherPorts {
		s.Open(s.Client, target)
	}

	s.Run(s.Node1.Host, "ip link delete held")
	s.Sync()
	expectAllClientsReach(s, s.PodA, dns, vip)
	for _, target := range otherPorts {
		s.Refused(s.Client, target)
	}
}

func TestNeighbourLeavesRepliesToMasqueradedNodePortNumbers(t *testing.T) {
	rig.Slow(t)
	const first, count, enough, limit = 31000, 700, 2, 3000
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA)
	crowd := s.Service("crowd").AsNodePort().With(func(svc *corev1.Service) {
		svc.Spec.Ports = nil
		for port := int32(first); port < first+count; port++ {
			svc.Spec.Ports = append(svc.Spec.Ports,
				corev1.ServicePort{Name: fmt.Sprint("t", port), Protocol: corev1.ProtocolTCP, Port: port, NodePort: port},
				corev1.ServicePort{Name: fmt.Sprint("u", port), Protocol: corev1.ProtocolUDP, Port: port, NodePort: port})
		}
	})
	s.Apply(web, crowd)
	s.VirtualServer(s.Node1, s.Node1.Addrs.At(first).UDP())
	for _, from := range threeClients(s) {
		for _, target := range []rig.Target{web.NodePort(s.Node1), web.NodePort(s.Node1).UDP()} {
			for hits, tries := 0, 0; hits < enough; tries++ {
				if tries == limit {
					t.Fatalf("%s to %s: only %d of %d connections were given a NodePort's number", from, target, hits, tries)
				}
				// A stolen reply fails here, since a retransmission keeps its port.
				if port := s.Ask(from, target).Client.Port(); port >= first && port < first+count {
					hits++
				}
			}
		}
	}
	s.Delete(crowd.Object())
}

func TestNeighbourStrictARP(t *testing.T) {
	s := rig.Begin(t)
	s.SetSysctl(s.Node1.Host, "net.ipv4.conf.all.arp_ignore", "0")
	s.SetSysctl(s.Node1.Host, "net.ipv4.conf.all.arp_announce", "0")
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.RunAtEnd(s.Outside, "ip route del %s; ip route del %s", web.ExternalIP().Addrs.V4, web.LoadBalancerIP().Addrs.V4)
	s.Run(s.Outside, "ip route add %s dev eth0; ip route add %s dev eth0", web.ExternalIP().Addrs.V4, web.LoadBalancerIP().Addrs.V4)
	s.Reaches(s.Outside, web.ExternalIP(), s.PodA)

	s.Start(s.Node1, rig.Config(func(c *rig.Configuration) { c.IPVS.StrictARP = true }))
	s.Dropped(s.Outside, web.LoadBalancerIP())
	s.Reaches(s.Outside, web.NodePort(s.Node1), s.PodA)
}

// Without a clusterCIDR, as here, the Node's podCIDRs say who is a pod.
func TestNeighbourInputPolicyDrop(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	hostNetwork := balancerOf(s, "host-network", s.Node2.Host).With(policyExternalLocal)
	steered := balancerOf(s, "steered", s.PodA).With(policyExternalLocal)
	s.Apply(web, hostNetwork, steered)
	noClusterCIDR := rig.Config(func(c *rig.Configuration) { c.ClusterCIDR = "" })
	s.Start(s.Node2, noClusterCIDR)
	waitBalancerBound(s, s.Node2, steered)
	s.Expect(rig.From(s.FarClient, steered.LoadBalancerIP()).Reaches(s.PodA).As(s.FarClient))

	firewall := hostFirewall{s, "nft"}
	// Only the API server and neighbour discovery are let in: not lo, and not established connections.
	s.Run(s.Node2.Host, `printf '*filter\n:INPUT DROP\n-A INPUT -s 192.0.2.1 -j ACCEPT\nCOMMIT\n' | iptables-nft-restore
		printf '*filter\n:INPUT DROP\n-A INPUT -p ipv6-icmp -j ACCEPT\nCOMMIT\n' | ip6tables-nft-restore`)
	firewall.waitForOurJumpToEnd("INPUT")
	paths := []rig.Path{
		rig.From(s.Outside, web.NodePort(s.Node2)).Dropped(),
		rig.From(s.FarClient, s.Node2.Addrs.At(rig.BackendPort)).Dropped(),
	}
	for _, from := range []*rig.Host{s.FarClient, s.Node2.Host} {
		for _, to := range []rig.Target{web.ClusterIP(), web.ExternalIP(), web.NodePort(s.Node2), steered.LoadBalancerIP()} {
			paths = append(paths, rig.From(from, to).Reaches(s.PodA))
		}
		paths = append(paths, rig.From(from, hostNetwork.ClusterIP()).Reaches(s.Node2.Host), rig.From(from, hostNetwork.LoadBalancerIP()).Reaches(s.Node2.Host))
	}
	s.Expect(paths...)

	// No pod has this address, so the node's route to it leads outside.
	claimed := netip.MustParseAddr("10.244.2.200")
	s.RunAtEnd(s.Outside, "ip address del %s/32 dev eth0", claimed)
	s.Run(s.Outside, "ip address add %s/32 dev eth0", claimed)
	if _, err := s.Outside.AskFrom(netip.AddrPortFrom(claimed, 0), web.NodePort(s.Node2)); err == nil {
		t.Error("an outside client passes under a pod's address")
	}

	s.Run(s.Node2.Host, "iptables-nft -A INPUT -d %s -j DROP", web.ClusterIP().Addrs.V4)
	firewall.waitForOurJumpToEnd("INPUT")
	s.Dropped(s.FarClient, web.ClusterIP())

	s.Start(s.Node2, noClusterCIDR, rig.Flags("--input-accept-outside"))
	s.Expect(
		rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA),
		rig.From(s.Outside, s.Node2.Addrs.At(rig.BackendPort)).Dropped())
}
