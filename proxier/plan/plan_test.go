package plan

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// setOf returns the addresses in the form of Input.Bound.
func setOf(addrs []netip.Addr) map[netip.Addr]bool {
	set := map[netip.Addr]bool{}
	for _, addr := range addrs {
		set[addr] = true
	}
	return set
}

type edits = []func(*scene)

func dualStack(s *scene)     { s.service.ClusterIPs = addrs("10.96.0.1", "fd00:96::1") }
func nodePort(s *scene)      { s.service.Ports[0].NodePort = 30080 }
func externalLocal(s *scene) { s.service.ExternalLocal = true }
func internalLocal(s *scene) { s.service.InternalLocal = true }
func farEndpoint(s *scene)   { s.slice("10.0.2.1") }
func bothEndpoints(s *scene) { s.slice("10.0.1.1 here", "10.0.2.1") }
func peersUnknown(s *scene)  { s.peers = cluster.Peers{} }
func podsUnknown(s *scene)   { s.object.PodCIDRs = nil }

func external(ips ...string) func(*scene) {
	return func(s *scene) { s.service.ExternalIPs = addrs(ips...) }
}

func balancer(ips ...string) func(*scene) {
	return func(s *scene) {
		for _, addr := range addrs(ips...) {
			s.service.Ingress = append(s.service.Ingress, cluster.Ingress{Addr: addr})
		}
	}
}

func ranges(cidrs ...string) func(*scene) {
	return func(s *scene) { s.service.SourceRanges = prefixes(cidrs...) }
}

const (
	refusedClusterIP = "ClusterIP TCP 10.96.0.1:80 refuse"
	farClusterIP     = "ClusterIP TCP 10.96.0.1:80 >10.0.2.1:8080"
)

func TestFrontends(t *testing.T) {
	for name, test := range map[string]struct {
		edits edits
		want  []string
	}{
		"a skipped Service has none": {edits{func(s *scene) { s.service.Skip = cluster.SkipOtherProxy }}, nil},
		"slices without a Service":   {edits{farEndpoint, func(s *scene) { s.service = nil }}, nil},
		"no endpoint is refused":     {nil, []string{refusedClusterIP}},
		"each slice has its own port number": {
			edits{farEndpoint, func(s *scene) { s.slice("10.0.2.2").Ports[0].Port = 9090 }},
			[]string{farClusterIP + " >10.0.2.2:9090"},
		},
		"each family has its own addresses and slices": {
			edits{dualStack, external("2001:db8:e::1"), func(s *scene) { s.slice("fd00::1") }},
			[]string{refusedClusterIP, "ClusterIP TCP [fd00:96::1]:80 >[fd00::1]:8080", "ExternalIP TCP [2001:db8:e::1]:80 >[fd00::1]:8080"},
		},
		"a slice that mixes families": {
			edits{dualStack, func(s *scene) { s.slice("10.0.2.1", "fd00::1") }},
			[]string{farClusterIP, "ClusterIP TCP [fd00:96::1]:80 >[fd00::1]:8080"},
		},
		"an address needs a ClusterIP of its family": {edits{external("2001:db8:e::1")}, []string{refusedClusterIP}},
		"a kernel without IPv6":                      {edits{dualStack, func(s *scene) { s.options.IPv6 = false }}, []string{refusedClusterIP}},
		"policy Cluster": {
			edits{nodePort, balancer("203.0.113.1"), farEndpoint},
			[]string{farClusterIP, "NodePort TCP 192.0.2.1:30080 own >10.0.2.1:8080", "LoadBalancer TCP 203.0.113.1:80 >10.0.2.1:8080"},
		},
		"external policy Local steers inside clients and spares the ClusterIP": {
			edits{externalLocal, nodePort, bothEndpoints},
			[]string{"ClusterIP TCP 10.96.0.1:80 >10.0.1.1:8080 >10.0.2.1:8080", "NodePort TCP 192.0.2.1:30080 own >10.0.1.1:8080 steer 10.96.0.1:80"},
		},
		"external policy Local drops when endpoints are only elsewhere": {
			edits{externalLocal, balancer("203.0.113.1"), farEndpoint},
			[]string{farClusterIP, "LoadBalancer TCP 203.0.113.1:80 drop steer 10.96.0.1:80"},
		},
		"external policy Local refuses when there are none at all": {
			edits{externalLocal, balancer("203.0.113.1")},
			[]string{refusedClusterIP, "LoadBalancer TCP 203.0.113.1:80 refuse steer 10.96.0.1:80"},
		},
		"internal policy Local governs only the ClusterIP": {
			edits{internalLocal, external("203.0.113.1"), farEndpoint},
			[]string{"ClusterIP TCP 10.96.0.1:80 drop", "ExternalIP TCP 203.0.113.1:80 >10.0.2.1:8080"},
		},
		"both policies Local need no steering": {
			edits{internalLocal, externalLocal, external("203.0.113.1"), bothEndpoints},
			[]string{"ClusterIP TCP 10.96.0.1:80 >10.0.1.1:8080", "ExternalIP TCP 203.0.113.1:80 >10.0.1.1:8080"},
		},
		"ipMode Proxy is not programmed": {
			edits{balancer("203.0.113.1"), func(s *scene) { s.service.Ingress[0].Proxied = true }},
			[]string{refusedClusterIP},
		},
		"an address given twice is the load balancer's": {
			edits{external("203.0.113.1"), balancer("203.0.113.1", "203.0.113.1")},
			[]string{refusedClusterIP, "LoadBalancer TCP 203.0.113.1:80 refuse"},
		},
		"this node's address is not bound": {
			edits{external("192.0.2.1"), farEndpoint},
			[]string{farClusterIP, "ExternalIP TCP 192.0.2.1:80 own >10.0.2.1:8080"},
		},
		"another node's address is not bound": {
			edits{balancer("192.0.2.2"), farEndpoint},
			[]string{farClusterIP, "LoadBalancer TCP 192.0.2.2:80 elsewhere >10.0.2.1:8080 steer 10.96.0.1:80"},
		},
		"this node's address behind NAT is not bound": {
			edits{external("203.0.113.9"), func(s *scene) { s.object.Addrs = addrs("192.0.2.1", "203.0.113.9") }},
			[]string{refusedClusterIP, "ExternalIP TCP 203.0.113.9:80 elsewhere refuse steer 10.96.0.1:80"},
		},
		"until the peers are known only what is bound stays bound": {
			edits{peersUnknown, external("203.0.113.1", "203.0.113.2"), func(s *scene) { s.bound = addrs("203.0.113.2") }},
			[]string{refusedClusterIP, "ExternalIP TCP 203.0.113.1:80 elsewhere refuse steer 10.96.0.1:80", "ExternalIP TCP 203.0.113.2:80 refuse"},
		},
		"a ClusterIP on another local device is left to its program, and nothing is steered there": {
			edits{externalLocal, balancer("203.0.113.1"), bothEndpoints, func(s *scene) { s.local = addrs("10.96.0.1") }},
			[]string{"LoadBalancer TCP 203.0.113.1:80 >10.0.1.1:8080"},
		},
		"external policy Local falls back where pods cannot be told from others": {
			edits{podsUnknown, externalLocal, balancer("203.0.113.1"), farEndpoint},
			[]string{farClusterIP, "LoadBalancer TCP 203.0.113.1:80 >10.0.2.1:8080"},
		},
		"but not while it has a local endpoint": {
			edits{podsUnknown, externalLocal, balancer("203.0.113.1"), bothEndpoints},
			[]string{"ClusterIP TCP 10.96.0.1:80 >10.0.1.1:8080 >10.0.2.1:8080", "LoadBalancer TCP 203.0.113.1:80 >10.0.1.1:8080 steer 10.96.0.1:80"},
		},
		"nor does internal policy Local": {edits{podsUnknown, internalLocal, farEndpoint}, []string{"ClusterIP TCP 10.96.0.1:80 drop"}},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(test.want, describe(newScene(test.edits...).plan())); diff != "" {
				t.Errorf("frontends (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSettings(t *testing.T) {
	for name, test := range map[string]struct {
		scheduler string
		affinity  uint32
		want      ipvs.Settings
	}{
		"plain":                       {"lc", 0, ipvs.Settings{Scheduler: "lc"}},
		"affinity is persistence":     {"rr", 600, ipvs.Settings{Scheduler: "rr", Flags: ipvs.Persistent, Timeout: 600}},
		"sh falls back":               {"sh", 0, ipvs.Settings{Scheduler: "sh", Flags: ipvs.Sched1}},
		"mh falls back, hashes ports": {"mh", 0, ipvs.Settings{Scheduler: "mh", Flags: ipvs.Sched1 | ipvs.Sched2}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.options.Scheduler = test.scheduler
			s.service.AffinitySeconds = test.affinity
			if got := s.plan().Frontends[0].Settings; got != test.want {
				t.Errorf("settings %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestAffinityOnPort21TakesNoOtherPort(t *testing.T) {
	s := newScene()
	s.service.AffinitySeconds = 600
	s.service.Ports[0].Port = 21
	s.service.Ports[0].NodePort = 30021
	want := []ipvs.Settings{{Scheduler: "mh", Flags: ipvs.Sched1}, {Scheduler: "rr", Flags: ipvs.Persistent, Timeout: 600}}
	if f := s.plan().Frontends; f[0].Settings != want[0] || f[1].Settings != want[1] {
		t.Errorf("port 21 has %+v and its NodePort %+v, want %+v", f[0].Settings, f[1].Settings, want)
	}
}

func TestTheNodeHashesByItsOwnAddress(t *testing.T) {
	for name, want := range map[string]string{"sh": "192.0.2.1", "mh": "invalid IP", "rr": "invalid IP"} { // mh hashes the port too
		s := newScene()
		s.options.Scheduler = name
		if got := s.plan().Frontends[0].NodeSource.String(); got != want {
			t.Errorf("under %s the node's source is %s, want %s", name, got, want)
		}
	}
}

func TestNodePortAddresses(t *testing.T) {
	cidrs := func(list ...string) func(*scene) {
		return func(s *scene) { s.options.NodePortCIDRs = prefixes(list...) }
	}
	primary := func(s *scene) { s.options.NodePortPrimary = true }
	for name, test := range map[string]struct {
		edits edits
		want  []string
	}{
		"all but loopback and link-local":   {nil, []string{"10.1.0.1", "192.0.2.1", "2001:db8::1", "fd00::1"}},
		"ranges in both families":           {edits{cidrs("10.0.0.0/8", "fd00::/8")}, []string{"10.1.0.1", "fd00::1"}},
		"a family with no range has all":    {edits{cidrs("10.0.0.0/8")}, []string{"10.1.0.1", "2001:db8::1", "fd00::1"}},
		"loopback even if a range holds it": {edits{cidrs("127.0.0.0/8", "::1/128")}, nil},
		"primary":                           {edits{primary}, []string{"192.0.2.1", "2001:db8::1"}},
		"primary and a range":               {edits{primary, cidrs("10.0.0.0/8")}, []string{"10.1.0.1", "192.0.2.1", "2001:db8::1"}},
		"primary without a Node object":     {edits{primary, func(s *scene) { s.object.Addrs = nil }}, []string{"10.1.0.1", "2001:db8::1"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(test.edits...)
			s.local = addrs("fd00::1", "192.0.2.1", "127.0.0.1", "169.254.20.10", "::1", "10.1.0.1", "2001:db8::1", "10.1.0.1")
			if got := s.node().NodePortAddrs; !slices.Equal(got, addrs(test.want...)) {
				t.Errorf("NodePorts listen on %v, want %v", got, test.want)
			}
		})
	}
}

func TestWhoWinsAnAddress(t *testing.T) {
	claim := func(name string, created int64, kind Kind) Claim {
		return Claim{&cluster.Service{Name: cluster.Name{Name: name}, Created: created}, &Frontend{Kind: kind}}
	}
	for name, test := range map[string]struct{ winner, loser Claim }{
		"the older":                             {claim("b", 1, LoadBalancer), claim("a", 2, LoadBalancer)},
		"a balancer over an older external":     {claim("b", 2, LoadBalancer), claim("a", 1, ExternalIP)},
		"one with a timestamp over one without": {claim("b", 1, ExternalIP), claim("a", 0, ExternalIP)},
		"of one age, the first by name":         {claim("a", 1, ExternalIP), claim("b", 1, ExternalIP)},
		"a ClusterIP over an older external":    {claim("b", 2, ClusterIP), claim("a", 1, ExternalIP)},
		"a NodePort over an older balancer's":   {claim("b", 2, NodePort), claim("a", 1, LoadBalancer)},
	} {
		if !test.winner.Beats(test.loser) || test.loser.Beats(test.winner) {
			t.Errorf("%s does not win", name)
		}
	}
}

func TestUrgentServices(t *testing.T) {
	for name, want := range map[cluster.Name]bool{
		{Namespace: "default", Name: "kubernetes"}:   true,
		{Namespace: "kube-system", Name: "any-dns"}:  true,
		{Namespace: "tenant", Name: "kubernetes"}:    false,
		{Namespace: "default", Name: "unrelated-53"}: false,
	} {
		if got := Urgent(&cluster.Service{Name: name, Ports: []cluster.ServicePort{{Port: 53}}}); got != want {
			t.Errorf("Urgent(%v) = %v", name, got)
		}
	}
}

func TestAffectsMissesNoChangedPlan(t *testing.T) {
	services := []edits{
		{func(s *scene) { s.slice("10.0.0.1 for-zone=a", "10.0.0.2 for-zone=b") }},
		{nodePort}, {external("192.0.2.7")}, {balancer("192.0.2.2")}, {balancer("203.0.113.1"), ranges("192.0.2.0/24")},
		{externalLocal, nodePort, farEndpoint}, {external("192.0.2.1")}, {func(s *scene) { s.service.Balancing.Scheduler = "sh" }},
		{daemon("0.0.0.0:80", true), balancer("192.0.2.1"), func(s *scene) { s.slice("192.0.2.2").Ports[0].Port = 80 }},
	}
	nodes := edits{
		podsUnknown,
		daemon("0.0.0.0:80", false),
		daemon("192.0.2.1:30080", true),
		apiServer("192.0.2.2:80"),
		func(s *scene) { s.object.KubeletPort = 80 },
		func(s *scene) { s.local = addrs("2001:db8::1") },
		func(*scene) {},
		peersUnknown,
		func(s *scene) { s.object.Zone = "b" },
		func(s *scene) { s.object.Addrs = addrs("198.51.100.1") },
		func(s *scene) { s.local = addrs("192.0.2.1", "192.0.2.7", "10.96.0.1") },
		func(s *scene) { s.peers.Addrs = nil },
	}
	for i, service := range services {
		for j, first := range nodes {
			for k, second := range nodes {
				before := newScene(append(edits{first}, service...)...)
				after := newScene(append(edits{second}, service...)...)
				affected := Affects(before.node(), after.node(), after.service, after.slices)
				if differs := !reflect.DeepEqual(before.plan(), after.plan()); differs && !affected || j == k && affected {
					t.Errorf("Service %d from node %d to %d: differs %v, Affects %v", i, j, k, differs, affected)
				}
			}
		}
	}
}

func TestEndpointsOfTheOtherFamilyTakeNoRoom(t *testing.T) {
	s := newScene(func(s *scene) { s.slice(slices.Repeat([]string{"fd00::1"}, 1000)...) }, farEndpoint)
	if room := cap(s.plan().Frontends[0].Endpoints); room > 8 {
		t.Errorf("a frontend with one endpoint holds room for %d", room)
	}
}
