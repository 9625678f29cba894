package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestOffloadTranslatesOnlyTheClusterIP(t *testing.T) {
	for _, local := range []bool{false, true} {
		in := pooled(cluster.Balancing{Offload: true})
		in.Service.ExternalLocal = local
		in.Service.ExternalIPs = addrs("198.51.100.7")
		in.Service.Ports[0].NodePort = 30080
		p := For(in, newScene().node())
		if len(p.Frontends) < 3 || len(p.Pools) != 1 || !p.Pools[0].Pool.HasDNAT {
			t.Fatalf("got %d frontends and the pools %v", len(p.Frontends), p.Pools)
		}
		for _, f := range p.Frontends {
			isClusterIP := f.Kind == ClusterIP
			if (f.TargetPort != 0) != isClusterIP || (f.Choice != nil) != isClusterIP || f.Offloads != (isClusterIP || local) {
				t.Errorf("Local %v: %s has the target port %d, the choice %v, and Offloads %v", local, f.Key, f.TargetPort, f.Choice, f.Offloads)
			}
		}
	}
}

func TestOffloadSaysWhatItLeavesOut(t *testing.T) {
	for problem, edit := range map[string]func(*cluster.Service, *Node){
		"where the kernel is old": func(_ *cluster.Service, n *Node) { n.OffloadFault = "the kernel is old" },
		"affinity":                func(s *cluster.Service, _ *Node) { s.AffinitySeconds = 60 },
		"SCTP":                    func(s *cluster.Service, _ *Node) { s.Ports[0].Protocol = ipvs.SCTP },
		"port 32768/TCP":          func(s *cluster.Service, _ *Node) { s.Ports[0].Port = 32768 },
		"needs port 32848": func(s *cluster.Service, _ *Node) {
			s.Balancing.PortRanges = []cluster.PortRange{tcpRange(30000, 40000)}
		},
		"needs port 80": func(s *cluster.Service, _ *Node) {
			s.Ports = append(s.Ports, cluster.ServicePort{Name: "other", Port: 32848, Protocol: ipvs.TCP})
		},
		"TFTP": func(s *cluster.Service, _ *Node) { s.Ports[0] = cluster.ServicePort{Port: 69, Protocol: ipvs.UDP} },
		"udp-per-packet": func(s *cluster.Service, _ *Node) {
			s.Ports[0].Protocol = ipvs.UDP
			s.Balancing.UDPPerPacket = true
		},
	} {
		in := pooled(cluster.Balancing{Offload: true})
		node := newScene().node()
		edit(in.Service, node)
		p := For(in, node)
		if !strings.Contains(fmt.Sprint(p.Problems), problem) || slices.ContainsFunc(p.Frontends, func(f Frontend) bool { return f.Offloads || f.TargetPort != 0 }) {
			t.Errorf("%s: got the problems %q and the frontends %q", problem, p.Problems, describe(p))
		}
	}
}
