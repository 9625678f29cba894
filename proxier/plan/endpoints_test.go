package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func ejecting(endpoints ...string) func(*scene) {
	return func(s *scene) {
		s.options.OutlierDetection = true
		s.ejections = Ejections{}
		for _, addr := range addrs(endpoints...) {
			s.ejections[addr] = Ejection{Evidence: EndpointSilent}
		}
	}
}

func TestOnlyWhatAFrontendPassesOverCountsAsEjected(t *testing.T) {
	for local, want := range map[bool]int{false: 1, true: 0} {
		s := newScene(ejecting("10.0.0.1"))
		s.slice("10.0.0.1 here", "10.0.0.2")
		s.service.InternalLocal = local
		if got := s.plan().Ejected; len(got) != want {
			t.Errorf("with a Local policy %t, %v are ejected, want %d", local, got, want)
		}
	}
}

func TestALocalPolicyEjectsAThirdOfItsEndpointsAtMost(t *testing.T) {
	for want, silent := range map[int][]string{1: {"10.0.0.1"}, 0: {"10.0.0.1", "10.0.0.2"}} {
		s := newScene(ejecting(silent...))
		s.slice("10.0.0.1 here", "10.0.0.2 here", "10.0.0.3 here", "10.0.0.4", "10.0.0.5", "10.0.0.6")
		s.service.InternalLocal = true
		if got := s.plan().Ejected; len(got) != want {
			t.Errorf("with %v silent, %v are ejected, want %d", silent, got, want)
		}
	}
}

func TestWhichEndpointsAreChosen(t *testing.T) {
	for name, test := range map[string]struct {
		endpoints []string // in the order of their addresses
		edit      func(*scene)
		want      []Reason
	}{
		"ready ones only": {
			endpoints: []string{"10.0.0.1", "10.0.0.2 unready", "10.0.0.3 terminating", "10.0.0.4 dead"},
			want:      []Reason{Ready, NotReady, Terminating, NotReady},
		},
		"serving and terminating ones when none is ready": {
			endpoints: []string{"10.0.0.1 terminating", "10.0.0.2 unready", "10.0.0.3 dead"},
			want:      []Reason{LastResort, NotReady, NotReady},
		},
		"ready counts whatever else is said": {
			endpoints: []string{"10.0.0.1 published", "10.0.0.2 terminating"},
			want:      []Reason{Ready, Terminating},
		},
		"zone hints narrow": {
			endpoints: []string{"10.0.0.1 for-zone=b for-zone=a", "10.0.0.2 for-zone=b", "10.0.0.3 unready"},
			want:      []Reason{Ready, OtherZone, NotReady},
		},
		"zone hints need every ready endpoint": {
			endpoints: []string{"10.0.0.1 for-zone=a", "10.0.0.2 for-zone=b", "10.0.0.3"},
			want:      []Reason{Ready, Ready, Ready},
		},
		"zone hints need a ready endpoint for this zone": {
			endpoints: []string{"10.0.0.1 for-zone=a terminating", "10.0.0.2 for-zone=b"},
			want:      []Reason{Terminating, Ready},
		},
		"zone hints need a zone label": {
			endpoints: []string{"10.0.0.1 for-zone=", "10.0.0.2 for-zone=b"},
			edit:      func(s *scene) { s.object.Zone = "" },
			want:      []Reason{Ready, Ready},
		},
		"node hints beat zone hints": {
			endpoints: []string{"10.0.0.1 for-zone=b for-node=node1", "10.0.0.2 for-zone=a for-node=node2"},
			want:      []Reason{Ready, OtherNode},
		},
		"node hints for other nodes leave it to the zone": {
			endpoints: []string{"10.0.0.1 for-zone=b for-node=node3", "10.0.0.2 for-zone=a for-node=node2"},
			want:      []Reason{OtherZone, Ready},
		},
		"hints do not narrow the last resort": {
			endpoints: []string{"10.0.0.1 terminating for-zone=a", "10.0.0.2 terminating for-zone=b"},
			want:      []Reason{LastResort, LastResort},
		},
		"Local takes this node's and ignores hints": {
			endpoints: []string{"10.0.0.1 here for-zone=b", "10.0.0.2 for-zone=a", "10.0.0.3 here terminating"},
			edit:      func(s *scene) { s.service.InternalLocal = true },
			want:      []Reason{Ready, NotLocal, Terminating},
		},
		"Local prefers a terminating endpoint here to a ready one elsewhere": {
			endpoints: []string{"10.0.0.1 here terminating", "10.0.0.2"},
			edit:      func(s *scene) { s.service.InternalLocal = true },
			want:      []Reason{LastResort, NotLocal},
		},
		"an ejected one is passed over": {
			endpoints: []string{"10.0.0.1", "10.0.0.2"},
			edit:      ejecting("10.0.0.2"),
			want:      []Reason{Ready, Ejected},
		},
		"the annotation switches ejection off": {
			endpoints: []string{"10.0.0.1", "10.0.0.2"},
			edit:      func(s *scene) { ejecting("10.0.0.2")(s); s.service.Balancing.OutlierDetection = new(false) },
			want:      []Reason{Ready, Ready},
		},
		"the last usable ones are not ejected": {
			endpoints: []string{"10.0.0.1", "10.0.0.2", "10.0.0.3 unready"},
			edit:      ejecting("10.0.0.1", "10.0.0.2"),
			want:      []Reason{Ready, Ready, NotReady},
		},
		"a terminating one that answers beats an ejected one": {
			endpoints: []string{"10.0.0.1", "10.0.0.2 terminating"},
			edit:      ejecting("10.0.0.1"),
			want:      []Reason{Ejected, LastResort},
		},
		"a zone whose endpoints are ejected falls back on the others": {
			endpoints: []string{"10.0.0.1 for-zone=a", "10.0.0.2 for-zone=b"},
			edit:      ejecting("10.0.0.1"),
			want:      []Reason{Ejected, Ready},
		},
		"an ejection does not widen Local": {
			endpoints: []string{"10.0.0.1 here", "10.0.0.2"},
			edit:      func(s *scene) { ejecting("10.0.0.1")(s); s.service.InternalLocal = true },
			want:      []Reason{Ready, NotLocal},
		},
		"of two copies the one that is not terminating counts": {
			endpoints: []string{"10.0.0.1 terminating", "10.0.0.2 unready"},
			edit:      func(s *scene) { s.slice("10.0.0.1", "10.0.0.2 terminating") },
			want:      []Reason{Ready, NotReady},
		},
		"of two live copies the ready one counts": {
			endpoints: []string{"10.0.0.1 unready"},
			edit:      func(s *scene) { s.slice("10.0.0.1") },
			want:      []Reason{Ready},
		},
		"a slice's port needs the same name and protocol": {
			endpoints: []string{"10.0.0.1"},
			edit: func(s *scene) {
				s.slice("10.0.0.2").Ports[0].Name = "other"
				s.slice("10.0.0.3").Ports[0].Protocol = ipvs.UDP
			},
			want: []Reason{Ready},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.slice(test.endpoints...)
			if test.edit != nil {
				test.edit(s)
			}
			var got []Reason
			for _, e := range s.plan().Frontends[0].Endpoints {
				got = append(got, e.Reason)
				if chosen := e.Reason == Ready || e.Reason == LastResort; chosen != (e.Weight == 1) {
					t.Errorf("%v has reason %v and weight %d", e.Addr, e.Reason, e.Weight)
				}
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("reasons %v, want %v", got, test.want)
			}
		})
	}
}

func TestHealthCheckCounts(t *testing.T) {
	for name, test := range map[string]struct {
		slices [][]string
		want   int
	}{
		"ready local endpoints":       {[][]string{{"10.0.0.1 here", "10.0.0.2 here", "10.0.0.3"}}, 2},
		"no terminating ones":         {[][]string{{"10.0.0.1 here terminating", "10.0.0.3"}}, 0},
		"one in two slices just once": {[][]string{{"10.0.0.1 here"}, {"10.0.0.1 here"}}, 1},
		"each family's":               {[][]string{{"10.0.0.1 here"}, {"fd00::1 here"}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(dualStack)
			s.service.ExternalLocal = true
			s.service.HealthCheckPort = 31000
			for _, endpoints := range test.slices {
				s.slice(endpoints...)
			}
			if p := s.plan(); p.HealthCheckPort != 31000 || len(p.LocalEndpoints) != test.want {
				t.Errorf("port %d reports %d, want 31000 and %d", p.HealthCheckPort, len(p.LocalEndpoints), test.want)
			}
		})
	}
}

func TestNodesStartOnDifferentEndpoints(t *testing.T) {
	var endpoints []netip.AddrPort
	for _, addr := range addrs("10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4") {
		endpoints = append(endpoints, netip.AddrPortFrom(addr, 8080))
	}
	firsts := func(scheduler string) map[netip.AddrPort]int {
		counts := map[netip.AddrPort]int{}
		for i := range 400 {
			node := fmt.Sprint("node", i)
			first := endpoints[0]
			for _, other := range endpoints {
				if Rank(node, scheduler, other) < Rank(node, scheduler, first) {
					first = other
				}
			}
			counts[first]++
		}
		return counts
	}
	for _, endpoint := range endpoints {
		if n := firsts("rr")[endpoint]; n < 60 || n > 140 {
			t.Errorf("rr: %d of 400 nodes put %v first, want about 100", n, endpoint)
		}
	}
	for _, scheduler := range []string{"sh", "mh", "dh"} {
		if counts := firsts(scheduler); len(counts) != 1 {
			t.Errorf("%s: nodes disagree on the order: %v", scheduler, counts)
		}
	}
}
