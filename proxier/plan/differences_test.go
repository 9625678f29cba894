package plan

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// twoNodes has node1 and node2, and an API server that is neither.
func twoNodes(s *scene) {
	s.peers.Kubelets = map[string]netip.AddrPort{"node2": netip.MustParseAddrPort("192.0.2.2:10250")}
	s.peers.Sources = addrs("192.0.2.2")
	s.peers.APIServer = []netip.AddrPort{netip.MustParseAddrPort("192.0.2.9:6443")}
	s.peers.Addrs[netip.MustParseAddr("192.0.2.9")] = struct{}{}
}

func wantDifferences(t *testing.T, got []Difference, patterns ...string) {
	t.Helper()
	var lines []string
	for _, difference := range got {
		lines = append(lines, difference.Service.Name+": "+difference.Text)
	}
	if text := strings.Join(lines, "\n"); !regexp.MustCompile("^"+strings.Join(patterns, ".*\n")+".*$").MatchString(text) || len(lines) != len(patterns) {
		t.Errorf("got:\n%s\nwant:\n%s", text, strings.Join(patterns, "\n"))
	}
}

func TestDifferencesOfOneService(t *testing.T) {
	type edits = []func(*scene)
	internal := func(s *scene) { s.service.InternalLocal = true }
	external := func(s *scene) { s.service.ExternalLocal = true }
	nodePort := func(s *scene) { s.service.Ports[0].NodePort = 30080 }
	direct := func(s *scene) { s.service.Balancing.Direct = true }
	port := func(number uint16) func(*scene) { return func(s *scene) { s.service.Ports[0].Port = number } }
	ips := func(list ...string) func(*scene) { return func(s *scene) { s.service.ExternalIPs = addrs(list...) } }
	on := func(endpoints ...string) func(*scene) { return func(s *scene) { s.slice(endpoints...) } }
	one := on("10.0.2.1")
	both := on("10.0.2.1", "10.0.1.1 here")
	const inside = `web: externalTrafficPolicy is Local: pods and nodes will reach all`
	for name, c := range map[string]struct {
		edits edits
		want  []string
	}{
		"an ordinary Service": {edits{nodePort, ips("203.0.113.1"), one, func(s *scene) {
			s.service.Ingress = []cluster.Ingress{{Addr: addrs("198.51.100.1")[0]}}
			s.service.SourceRanges = prefixes("10.9.0.0/16")
			s.service.AffinitySeconds = 60
			s.service.Balancing.Scheduler = "rr"
		}}, nil},
		"internal Local":             {edits{internal, one}, []string{`web: internal.*\(now 1 of 2\), connections will be dropped instead of refused`}},
		"internal Local, exposed":    {edits{internal, nodePort, one}, []string{`web: internal.*instead of sent to other nodes`}},
		"internal Local, everywhere": {edits{internal, both}, nil},
		"a terminating pod serves":   {edits{internal, on("10.0.2.1", "10.0.1.1 here terminating")}, nil},
		"an unready pod does not":    {edits{internal, on("10.0.2.1", "10.0.1.1 here unready")}, []string{`web: .*now 1 of 2`}},
		"one family has fewer": {
			edits{internal, both, on("fd00::5"), func(s *scene) { s.service.ClusterIPs = addrs("10.96.0.1", "fd00:96::1") }}, []string{`web: .*now 1 of 2`}},
		"nodes that are not known":   {edits{internal, both, func(s *scene) { s.peers = cluster.Peers{} }}, []string{`web: .*on a node with no endpoint, `}},
		"external Local":             {edits{external, nodePort, one}, []string{`web: external.*now 1 of 2\), outside clients will be dropped`, inside}},
		"external Local, everywhere": {edits{external, nodePort, both}, []string{inside}},
		"both Local, everywhere":     {edits{internal, external, nodePort, both}, nil},
		"external Local, no pods' range": {
			edits{external, nodePort, one, func(s *scene) { s.object.PodCIDRs = nil }}, []string{`web: .*masqueraded and sent to other nodes`, inside}},
		"external Local, direct": {edits{external, direct, ips("203.0.113.1"), one}, []string{inside, `web: its annotations will take effect: direct server return`}},
		"direct in vain":         {edits{internal, direct, ips("203.0.113.1"), both}, []string{`web: forwarding is not direct`}},
		"another node's address": {edits{ips("192.0.2.2")}, []string{`web: external IP 192.0.2.2 is node node2's address`}},
		"both nodes' addresses":  {edits{ips("192.0.2.1", "192.0.2.2", "203.0.113.1")}, []string{`web: external IP 192.0.2.1 \(and 1 more\) is node node1's`}},
		"a balancer on a node": {
			edits{func(s *scene) { s.service.Ingress = []cluster.Ingress{{Addr: addrs("192.0.2.2")[0]}} }}, []string{`web: load-balancer IP 192.0.2.2 is node node2's`}},
		"ipMode Proxy":             {edits{func(s *scene) { s.service.Ingress = []cluster.Ingress{{Addr: addrs("192.0.2.2")[0], Proxied: true}} }}, nil},
		"the API server's address": {edits{ips("192.0.2.9")}, []string{`web: external IP 192.0.2.9 is the API server's address`}},
		"the API server's port":    {edits{ips("192.0.2.9"), port(6443)}, []string{`web: TCP 192.0.2.9:6443 is not programmed: it belongs to the API server`}},
		"the kubelet's port":       {edits{ips("192.0.2.2"), port(10250)}, []string{`web: TCP 192.0.2.2:10250 .* the kubelet`}},
		"the proxy's as NodePort":  {edits{func(s *scene) { s.service.Ports[0].NodePort = 10256 }}, []string{`web: TCP .*:10256 .* the proxy`}},
		"affinity on port 21":      {edits{port(21), func(s *scene) { s.service.AffinitySeconds = 60 }}, []string{`web: on TCP port 21`}},
		"invalid values":           {edits{func(s *scene) { s.service.Problems = []string{"one", "two"} }}, []string{`web: one`, `web: two`}},
		"annotations": {edits{func(s *scene) {
			s.service.Balancing = cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Flags), SlowStart: time.Minute, DrainTimeout: new(time.Second), OutlierDetection: new(true)}
		}}, []string{`web: its annotations will take effect: scheduler mh, scheduler flags, slow start, drain timeout, outlier detection`}},
		"guards and ping": {edits{func(s *scene) {
			s.service.Balancing = cluster.Balancing{SourceRanges: []netip.Prefix{cluster.NoSource4, cluster.NoSource6}, Ping: true}
		}, ips("203.0.113.1")}, []string{`web: its annotations will take effect: source ranges, ping`}},
		"too large": {edits{internal, func(s *scene) {
			for i := range maxVirtualServers {
				s.service.ExternalIPs = append(s.service.ExternalIPs, netip.AddrFrom4([4]byte{100, 64, byte(i >> 8), byte(i)}))
			}
		}}, []string{`web: the Service needs more than 50000 virtual servers`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(append(edits{twoNodes}, c.edits...)...)
			wantDifferences(t, Differences(config.ModeIPVS, []Input{{Service: s.service, Slices: s.slices}}, s.options, &s.object, s.peers), c.want...)
		})
	}
}

func claimant(name string, id int, ports []cluster.ServicePort, externalIPs ...string) Input {
	return Input{Service: &cluster.Service{
		Name: cluster.Name{Namespace: "ns", Name: name}, Created: int64(id), Ports: ports,
		ClusterIPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 96, byte(id >> 8), byte(id)})}, ExternalIPs: addrs(externalIPs...),
	}}
}

func TestTheSurveyTakesNodesToHaveZonesIfEndpointsDo(t *testing.T) {
	s := weighed([]cluster.WeightRule{share(cluster.SameZone, "", 80)}, "near", "web")
	survey := newSurvey(s.options, &s.object, s.peers)
	if problems := For(Input{Service: s.service, Slices: s.slices}, survey.node).Problems; len(problems) > 0 {
		t.Errorf("got %q", problems)
	}
}

func TestDifferencesOfRivals(t *testing.T) {
	tcp := func(port, nodePort uint16) []cluster.ServicePort {
		return []cluster.ServicePort{{Port: port, NodePort: nodePort, Protocol: ipvs.TCP}}
	}
	const shared = "203.0.113.1"
	for name, c := range map[string]struct {
		services []Input
		want     []string
	}{
		"other ports of one address": {[]Input{claimant("a", 1, tcp(80, 0), shared), claimant("b", 2, tcp(81, 0), shared)}, nil},
		"the oldest wins": {
			[]Input{claimant("a", 3, tcp(80, 0), shared), claimant("b", 2, tcp(80, 0), shared, "203.0.113.2"), claimant("c", 1, tcp(80, 0), shared, "203.0.113.2")},
			[]string{`a: will not get TCP 203.0.113.1:80, because ns/c`, `b: will not get TCP 203.0.113.1:80 \(and 1 more\), because ns/c`, `c: will get .*\(and 1 more\), although ns/b`},
		},
		"a ClusterIP wins": {
			[]Input{claimant("a", 1, tcp(80, 0), "10.96.0.2"), claimant("b", 2, tcp(80, 0))}, []string{`a: will not get TCP 10.96.0.2:80, because ns/b`, `b: will get`}},
		"a NodePort wins": {
			[]Input{claimant("a", 1, tcp(30080, 0), "192.0.2.2", shared), claimant("b", 2, tcp(80, 30080))},
			[]string{`a: external IP 192.0.2.2`, `a: will not get TCP 192.0.2.2:30080, because ns/b`, `b: will get TCP 192.0.2.2:30080,`},
		},
		"its own NodePort": {[]Input{claimant("a", 1, tcp(30080, 30080), "192.0.2.2")}, []string{`a: external IP 192.0.2.2`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(twoNodes)
			wantDifferences(t, Differences(config.ModeIPVS, c.services, s.options, &s.object, s.peers), c.want...)
		})
	}
}

func TestDifferencesOnANode(t *testing.T) {
	ssh := []cluster.ServicePort{{Port: 22, Protocol: ipvs.TCP}}
	s := newScene(func(s *scene) {
		s.local = append(s.local, addrs("10.96.0.3")...)
		s.daemons = Daemons{{Addr: netip.MustParseAddrPort("0.0.0.0:22"), Protocol: ipvs.TCP}: true}
	})
	wantDifferences(t, DifferencesOn([]Input{claimant("git", 1, ssh, "192.0.2.1"), claimant("fine", 2, ssh, "203.0.113.1"), claimant("dns", 3, ssh)}, s.node()),
		`dns: ClusterIP 10.96.0.3 is not programmed: a device`, `git: TCP 192.0.2.1:22 is not programmed: a program of this node`)
}

// BenchmarkDifferences has every Service Local, on a node's address and in one conflict. The time for each must not grow with the cluster.
func BenchmarkDifferences(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		s := newScene(twoNodes)
		var services []Input
		for i := range size {
			node := netip.AddrFrom4([4]byte{172, 16, byte(i >> 9), byte(i >> 1)})
			s.peers.Kubelets[fmt.Sprint("n", i/2)] = netip.AddrPortFrom(node, 10250)
			s.peers.Sources = append(s.peers.Sources, node)
			s.peers.PodCIDRs = append(s.peers.PodCIDRs, netip.PrefixFrom(node, 32))
			in := claimant(fmt.Sprint("s", i), i+1, []cluster.ServicePort{{Port: 80, NodePort: uint16(20000 + i), Protocol: ipvs.TCP}}, "192.0.2.2")
			in.Service.ExternalLocal = true
			services = append(services, in)
		}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				Differences(config.ModeIPVS, services, s.options, &s.object, s.peers)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/service")
		})
	}
}
