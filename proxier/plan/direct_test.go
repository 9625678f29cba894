package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// directScene has an external IP, whose frontend comes last.
func directScene(edit func(*scene)) *scene {
	s := newScene()
	s.service.Balancing.Direct = true
	s.service.ExternalIPs = addrs("203.0.113.1")
	s.service.Ports[0].NodePort = 30080
	s.slice("10.0.1.1 here for-zone=a", "10.0.1.2 here unready", "10.0.2.1 for-zone=b")
	edit(s)
	return s
}

func TestADirectFrontendIsAlikeOnEveryNode(t *testing.T) {
	maglev := ipvs.Settings{Scheduler: "mh", Flags: ipvs.SchedFallback | ipvs.SchedHashPort}
	for name, test := range map[string]struct {
		edit func(*scene)
		want ipvs.Settings
	}{
		"hints do not count":      {func(*scene) {}, maglev},
		"nor does a Local policy": {func(s *scene) { s.service.ExternalLocal = true }, maglev},
		"it names a scheduler":    {func(s *scene) { s.service.Balancing.Scheduler = "lc" }, ipvs.Settings{Scheduler: "lc"}},
		"the kernel lacks mh":     {func(s *scene) { s.lacks = "mh" }, ipvs.Settings{Scheduler: "rr"}},
		"affinity hashes no port": {func(s *scene) { s.service.AffinitySeconds = 9 }, ipvs.Settings{Scheduler: "mh", Flags: ipvs.SchedFallback | ipvs.Persistent, Timeout: 9}},
	} {
		s := directScene(test.edit)
		all := s.plan().Frontends
		f := all[len(all)-1]
		var got []string
		for _, e := range f.Endpoints {
			got = append(got, fmt.Sprint(e.Weight, e.Tunnelled))
		}
		if !f.Direct || f.Settings != test.want || f.SteerTo != all[0].Key.Addr || len(f.Delivered) != 2 || !slices.Equal(got, []string{"1 false", "0 false", "1 true"}) {
			t.Errorf("%s: got %+v", name, f)
		}

		s.service.Balancing.Direct = false
		for i, ordinary := range s.plan().Frontends[:len(all)-1] {
			if all[i].Direct || all[i].Settings != ordinary.Settings || !slices.Equal(all[i].Endpoints, ordinary.Endpoints) {
				t.Errorf("%s: the annotation changes %s", name, ordinary.Key)
			}
		}
	}
}

func TestWhyAFrontendIsNotDirect(t *testing.T) {
	for reason, test := range map[string]struct {
		edit     func(*scene)
		receives bool
	}{
		"forbids it":            {func(s *scene) { s.options.DirectForwarding = config.DirectOff }, false},
		"SCTP":                  {func(s *scene) { s.service.Ports[0].Protocol = ipvs.SCTP }, false},
		"internalTrafficPolicy": {func(s *scene) { s.service.InternalLocal = true }, false},
		"no nodeName":           {func(s *scene) { s.slices[0].Endpoints[2].Node = "" }, false},
		"the same 32 bits":      {func(s *scene) { s.slice("10.0.2.1").Ports[0].Port = 9090 }, false},
		"clusterCIDR":           {func(s *scene) { s.object.PodCIDRs = nil }, true},
		"is not programmed":     {func(s *scene) { s.local = append(s.local, s.service.ClusterIPs...) }, true},
	} {
		p := directScene(test.edit).plan()
		f := p.Frontends[len(p.Frontends)-1]
		if f.Direct || len(f.Delivered) > 0 != test.receives || p.Tunnels.IPv4 != test.receives || len(p.NotDirect) != 1 || !strings.Contains(p.NotDirect[0], reason) {
			t.Errorf("%s: got %q and %+v", reason, p.NotDirect, f)
		}
	}
}

func TestTunnelSourcesAreNoPods(t *testing.T) {
	for name, test := range map[string]struct{ local, annotated, want string }{
		"a routed network":    {"192.0.2.9", "192.0.2.9", "[192.0.2.1 192.0.2.9 192.0.2.2]"},
		"flannel":             {"10.0.1.0", "192.0.2.9", "[192.0.2.1 192.0.2.9 192.0.2.2 10.0.1.0 10.0.2.0]"},
		"Calico's own blocks": {"10.0.1.0", "10.0.1.0", "[192.0.2.1 10.0.1.0 192.0.2.2]"},
	} {
		s := newScene()
		s.local = addrs(test.local)
		s.object.Annotated = addrs(test.annotated)
		s.peers.Sources = addrs("192.0.2.2")
		s.peers.PodCIDRs = prefixes("10.0.2.0/24", "fd00:2::/64")
		if got := fmt.Sprint(s.node().TunnelSources(false)); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}
