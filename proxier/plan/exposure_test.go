package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// withEveryAddress gives the Service a NodePort, also on 127.0.0.1, a load-balancer IP, an external IP and an endpoint on this node.
func withEveryAddress(s *scene) {
	s.options.LocalhostNodePorts = true
	s.service.Ports[0].NodePort = 30080
	s.service.Ingress = []cluster.Ingress{{Addr: netip.MustParseAddr("203.0.113.1")}}
	s.service.ExternalIPs = addrs("203.0.113.2")
	s.slice("10.0.1.5 here")
}

// perFrontend describes the frontends of withEveryAddress: the ClusterIP, NodePort, load-balancer IP, external IP and 127.0.0.1.
func perFrontend[T any](p Plan, of func(*Frontend) T) string {
	var all []string
	for i := range p.Frontends {
		all = append(all, fmt.Sprint(of(&p.Frontends[i])))
	}
	return strings.Join(all, " ")
}

func rangesOf(f *Frontend) []netip.Prefix { return f.SourceRanges }

func rangeList(text string) []netip.Prefix { return prefixes(strings.Fields(text)...) }

func wantProblem(t *testing.T, p Plan, want string) {
	t.Helper()
	if got := strings.Join(p.Problems, "; "); !strings.Contains(got, want) || (got == "") != (want == "") {
		t.Errorf("the problems are %q, want %q", got, want)
	}
}

func TestTheAnnotationSourceRangesGuardsAllButTheClusterIP(t *testing.T) {
	for name, test := range map[string]struct{ annotation, field, want string }{
		"alone":              {"10.0.0.0/8 ::/128", "", "[] [10.0.0.0/8] [10.0.0.0/8] [10.0.0.0/8] [0.0.0.0/32]"},
		"the field alone":    {"", "10.0.0.0/8", "[] [] [10.0.0.0/8] [] []"},
		"it admits the node": {"192.0.2.0/24", "", "[] [192.0.2.0/24] [192.0.2.0/24] [192.0.2.0/24] []"},
		"it admits loopback": {"127.0.0.0/8", "", "[] [127.0.0.0/8] [127.0.0.0/8] [127.0.0.0/8] []"},
		"each is narrower":   {"10.0.0.0/8 9.1.0.0/16", "10.1.0.0/16 9.0.0.0/8", "[] [10.0.0.0/8 9.1.0.0/16] [9.1.0.0/16 10.1.0.0/16] [10.0.0.0/8 9.1.0.0/16] [0.0.0.0/32]"},
		"both are equal":     {"10.0.0.0/8", "10.0.0.0/8", "[] [10.0.0.0/8] [10.0.0.0/8] [10.0.0.0/8] [0.0.0.0/32]"},
		"nothing in common":  {"10.0.0.0/8", "9.0.0.0/8", "[] [10.0.0.0/8] [0.0.0.0/32] [10.0.0.0/8] [0.0.0.0/32]"},
		"it admits everyone": {"0.0.0.0/0", "9.0.0.0/8", "[] [] [9.0.0.0/8] [] []"},
		"it is malformed":    {"0.0.0.0/32 ::/128", "0.0.0.0/0", "[] [0.0.0.0/32] [0.0.0.0/32] [0.0.0.0/32] [0.0.0.0/32]"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(withEveryAddress)
			s.service.Balancing.SourceRanges = rangeList(test.annotation)
			s.service.SourceRanges = rangeList(test.field)
			if diff := cmp.Diff(test.want, perFrontend(s.plan(), rangesOf)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestTooManySourceRangesOpenNoGuard(t *testing.T) {
	last := newScene(withEveryAddress)
	last.service.Balancing.SourceRanges = rangeList("9.0.0.0/24 10.0.0.0/24")
	now := newScene(withEveryAddress)
	now.service.Balancing.NodeSelector = labels.Nothing()
	for i := range maxSourceRanges/3 + 1 {
		now.service.Balancing.SourceRanges = append(now.service.Balancing.SourceRanges, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i)}), 24))
	}
	if excess := now.plan().TooLarge; !strings.Contains(excess, "source-range entries") {
		t.Fatalf("TooLarge is %q", excess)
	}
	kernel := map[ipvs.Key]Programmed{}
	for _, f := range last.plan().Frontends {
		kernel[f.Key] = Programmed{SourceRanges: f.SourceRanges}
	}
	present := Input{Service: now.service, Slices: now.slices}
	for name, in := range map[string]Input{"running": {Service: last.service, Slices: last.slices}, "restarted": FromKernel(present, kernel, now.node())} {
		_, kept := LastGood(in, present, now.node())
		const want = "[] [10.0.0.0/24] [10.0.0.0/24] [10.0.0.0/24] [0.0.0.0/32]"
		if got := perFrontend(kept, rangesOf); got != want {
			t.Errorf("%s: the ranges are %s, want %s", name, got, want)
		}
		if !kept.Frontends[1].Unexposed {
			t.Errorf("%s: the new node selector has no effect", name)
		}
	}
}

func selectingEdge(s *scene) {
	s.service.Balancing.NodeSelector = labels.SelectorFromSet(labels.Set{"edge": "yes"})
}

func labelled(key string) func(*scene) {
	return func(s *scene) { s.object.Labels = map[string]string{key: "yes"} }
}

func TestANodeSelectorClosesOtherNodesAndFailsTheirHealthCheck(t *testing.T) {
	for label, want := range map[string]string{"edge": "false false false false false, 1", "other": "false true true true false, 0"} {
		s := newScene(withEveryAddress, selectingEdge, labelled(label))
		s.service.ExternalLocal = true
		s.service.HealthCheckPort = 32000
		p := s.plan()
		got := fmt.Sprint(perFrontend(p, func(f *Frontend) bool { return f.Unexposed }), ", ", len(p.LocalEndpoints))
		if got != want || p.HealthCheckPort != 32000 {
			t.Errorf("label %s: unexposed and healthy endpoints are %q on port %d, want %q", label, got, p.HealthCheckPort, want)
		}
		wantProblem(t, p, "")
	}
	noPodRange := func(s *scene) { s.object.PodCIDRs = nil }
	wantProblem(t, newScene(withEveryAddress, selectingEdge, noPodRange).plan(), "cannot be told from outside clients")
	wantProblem(t, newScene(selectingEdge).plan(), "node-selector has no effect")
}

func TestALabelAffectsOnlyTheServicesThatItSelects(t *testing.T) {
	selective := newScene(withEveryAddress, selectingEdge)
	plain := newScene(withEveryAddress)
	for label, want := range map[string]bool{"edge": true, "other": false} {
		after := newScene(labelled(label)).node()
		if got := Affects(plain.node(), after, selective.service, nil); got != want {
			t.Errorf("label %s affects the selective Service: %v", label, got)
		}
		if Affects(plain.node(), after, plain.service, nil) {
			t.Errorf("label %s affects a Service without a selector", label)
		}
	}
}

func TestInsideRangesHoldAllNodesAndTheirPods(t *testing.T) {
	s := newScene()
	s.peers.Sources = addrs("192.0.2.2", "2001:db8::2")
	s.peers.PodCIDRs = prefixes("10.0.2.0/24", "fd00:2::/64")
	want := rangeList("10.0.1.0/24 10.0.2.0/24 192.0.2.1/32 192.0.2.2/32")
	if got := s.node().InsideRanges(false); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWhoGetsAnAnswerToPing(t *testing.T) {
	const all, nobody = "[] [] [0.0.0.0/0] [0.0.0.0/0] []", "[] [] [] [] []"
	for name, test := range map[string]struct {
		edit func(*scene)
		want string
	}{
		"everyone":              {func(*scene) {}, all},
		"not asked for":         {func(s *scene) { s.service.Balancing.Ping = false }, nobody},
		"no endpoint":           {func(s *scene) { s.slices = nil }, nobody},
		"an endpoint elsewhere": {func(s *scene) { s.service.ExternalLocal = true; s.slices[0].Endpoints[0].Node = "node2" }, all},
		"not exposed":           {selectingEdge, nobody},
		"malformed ranges":      {func(s *scene) { s.service.Balancing.SourceRanges = rangeList("0.0.0.0/32") }, nobody},
		"a node's address":      {func(s *scene) { s.service.ExternalIPs = addrs("192.0.2.1") }, "[] [] [0.0.0.0/0] [] []"},
		"ranges with the node":  {func(s *scene) { s.service.SourceRanges = rangeList("192.0.2.0/24") }, "[] [] [192.0.2.0/24 203.0.113.1/32] [0.0.0.0/0] []"},
	} {
		s := newScene(withEveryAddress, func(s *scene) { s.service.Balancing.Ping = true }, test.edit)
		if got := perFrontend(s.plan(), (*Frontend).PingClients); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestWherePerPacketApplies(t *testing.T) {
	const nowhere = "false false false false"
	for name, test := range map[string]struct {
		edit          func(*scene)
		want, problem string
	}{
		"every address":   {func(*scene) {}, "true true true true", ""},
		"with weights":    {func(s *scene) { s.service.Balancing.Scheduler = "wrr" }, "true true true true", ""},
		"no UDP port":     {func(s *scene) { s.service.Ports[0].Protocol = ipvs.SCTP }, nowhere, "no UDP port"},
		"affinity":        {func(s *scene) { s.service.AffinitySeconds = 60 }, nowhere, "ClientIP affinity"},
		"a hash":          {func(s *scene) { s.service.Balancing.Scheduler = "mh" }, nowhere, "the scheduler mh"},
		"least connected": {func(s *scene) { s.options.Scheduler = "lc" }, nowhere, "the scheduler lc"},
		"direct return":   {func(s *scene) { s.service.Balancing.Direct = true }, "true true false false", "direct server return"},
	} {
		t.Run(name, func(t *testing.T) {
			asks := func(s *scene) { s.service.Balancing.UDPPerPacket = true; s.service.Ports[0].Protocol = ipvs.UDP }
			p := newScene(asks, withEveryAddress, test.edit).plan()
			if got := perFrontend(p, (*Frontend).PerPacket); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
			wantProblem(t, p, test.problem)
		})
	}
}
