package plan

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func rule(subject cluster.Subject, pattern string, weight uint32) cluster.WeightRule {
	return cluster.WeightRule{Subject: subject, Pattern: pattern, Weight: weight}
}

func byPod(first, rest uint32) []cluster.WeightRule {
	return []cluster.WeightRule{rule(cluster.PodName, "canary-*", first), rule(cluster.Anything, "", rest)}
}

func TestWeights(t *testing.T) {
	for name, tc := range map[string]struct {
		asked cluster.Balancing
		local bool
		want  []uint32
	}{
		"no annotation":    {want: []uint32{1, 1, 1, 0}},
		"only a scheduler": {asked: cluster.Balancing{Scheduler: "wrr"}, want: []uint32{1, 1, 1, 0}},
		"the first rule that matches, or 100": {
			asked: cluster.Balancing{Weights: []cluster.WeightRule{rule(cluster.PodName, "*", 10), rule(cluster.ZoneName, "b", 50)}},
			want:  []uint32{10, 50, 100, 0},
		},
		"by node":                              {asked: cluster.Balancing{Weights: []cluster.WeightRule{rule(cluster.NodeName, "*2", 200)}}, want: []uint32{100, 200, 200, 0}},
		"weight 0":                             {asked: cluster.Balancing{Weights: byPod(0, 90)}, want: []uint32{0, 90, 90, 0}},
		"all 0":                                {asked: cluster.Balancing{Weights: byPod(0, 0)}, want: []uint32{100, 100, 100, 0}},
		"all local ones 0":                     {asked: cluster.Balancing{Weights: byPod(0, 90)}, local: true, want: []uint32{100, 0, 0, 0}},
		"rounded for wrr":                      {asked: cluster.Balancing{Weights: byPod(33, 100)}, want: []uint32{33, 99, 99, 0}},
		"a small canary, rounded":              {asked: cluster.Balancing{Weights: byPod(9, 91)}, want: []uint32{9, 90, 90, 0}},
		"rounded for mh":                       {asked: cluster.Balancing{Scheduler: "mh", Weights: byPod(33, 100)}, want: []uint32{33, 99, 99, 0}},
		"room for connections under ovf":       {asked: cluster.Balancing{Scheduler: "ovf"}, want: []uint32{100, 100, 100, 0}},
		"not rounded for others":               {asked: cluster.Balancing{Scheduler: "fo", Weights: byPod(99, 100)}, want: []uint32{99, 100, 100, 0}},
		"slow start":                           {asked: cluster.Balancing{SlowStart: time.Minute}, want: []uint32{100, 100, 100, 0}},
		"slow start of small weights":          {asked: cluster.Balancing{Weights: byPod(1, 2), SlowStart: time.Minute}, want: []uint32{10, 20, 20, 0}},
		"a scheduler that has no use for them": {asked: cluster.Balancing{Scheduler: "sh", Weights: byPod(0, 90)}, want: []uint32{1, 1, 1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.service.Balancing = tc.asked
			s.service.InternalLocal = tc.local
			endpoints := s.slice("10.0.0.1 here", "10.0.0.2", "10.0.0.3", "10.0.0.4 unready").Endpoints
			endpoints[0].Pod = "canary-1"
			endpoints[0].Zone = "b"
			endpoints[1].Zone = "b"
			var got []uint32
			for _, e := range s.plan().Frontends[0].Endpoints {
				got = append(got, e.Weight)
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got the weights %v, want %v", got, tc.want)
			}
		})
	}
}

func TestAnnotatedSettings(t *testing.T) {
	const fallback, port = ipvs.Sched1, ipvs.Sched2
	slow := time.Minute
	for name, tc := range map[string]struct {
		asked          cluster.Balancing
		lacks, problem string
		want           ipvs.Settings
	}{
		"its own scheduler":   {asked: cluster.Balancing{Scheduler: "lc"}, want: ipvs.Settings{Scheduler: "lc"}},
		"rr becomes wrr":      {asked: cluster.Balancing{Weights: byPod(1, 9)}, want: ipvs.Settings{Scheduler: "wrr"}},
		"lc becomes wlc":      {asked: cluster.Balancing{Scheduler: "lc", SlowStart: slow}, want: ipvs.Settings{Scheduler: "wlc"}},
		"mh stays":            {asked: cluster.Balancing{Scheduler: "mh", SlowStart: slow}, want: ipvs.Settings{Scheduler: "mh", Flags: fallback | port}},
		"mh by address alone": {asked: cluster.Balancing{Scheduler: "mh", Flags: new(ipvs.Flags(0))}, want: ipvs.Settings{Scheduler: "mh", Flags: fallback}},
		"sh by port too":      {asked: cluster.Balancing{Scheduler: "sh", Flags: new(port)}, want: ipvs.Settings{Scheduler: "sh", Flags: fallback | port}},
		"flags for rr":        {asked: cluster.Balancing{Flags: new(port)}, problem: "only mh and sh", want: ipvs.Settings{Scheduler: "rr"}},
		"weights for dh":      {asked: cluster.Balancing{Scheduler: "dh", SlowStart: slow}, problem: "dh does not support weights", want: ipvs.Settings{Scheduler: "dh"}},
		"a missing module":    {asked: cluster.Balancing{Scheduler: "twos"}, lacks: "twos", problem: "ip_vs_twos", want: ipvs.Settings{Scheduler: "rr"}},
		"a missing wrr":       {asked: cluster.Balancing{SlowStart: slow}, lacks: "wrr", problem: "ip_vs_wrr", want: ipvs.Settings{Scheduler: "rr"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.service.Balancing = tc.asked
			s.lacks = tc.lacks
			p := s.plan()
			if got := p.Frontends[0].Settings; got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
			if got := strings.Join(p.Problems, "; "); (got == "") != (tc.problem == "") || !strings.Contains(got, tc.problem) {
				t.Errorf("got the problems %q, want %q", got, tc.problem)
			}
		})
	}
}

func TestMaglevIsRefusedWhereItsTableIsTooSmall(t *testing.T) {
	for endpoints, want := range map[int]string{ipvs.MaglevSlots: "mh", ipvs.MaglevSlots + 1: "rr"} {
		s := newScene()
		s.service.Balancing.Scheduler = "mh"
		s.slice("fd00::1")
		s.slice(slices.Repeat([]string{"10.0.0.1"}, endpoints)...)
		if p := s.plan(); p.Frontends[0].Settings.Scheduler != want || (len(p.Problems) == 0) != (want == "mh") {
			t.Errorf("%d endpoints: got %+v and %q, want %s", endpoints, p.Frontends[0].Settings, p.Problems, want)
		}
	}
}

func TestWeightZeroSaysWhetherItCounts(t *testing.T) {
	s := newScene()
	s.service.Balancing.Weights = []cluster.WeightRule{rule(cluster.NodeName, "node1", 0)}
	s.service.ExternalLocal = true
	s.service.ExternalIPs = addrs("203.0.113.1")
	s.slice("10.0.0.1 here", "10.0.0.2")
	if f := s.plan().Frontends; f[0].Endpoints[0].Reason != ZeroWeight || f[1].Endpoints[0].Reason != AllZero {
		t.Errorf("in the cluster it %s, and on this node it %s", f[0].Endpoints[0].Reason, f[1].Endpoints[0].Reason)
	}
}

func TestAShortCycleKeepsTheShares(t *testing.T) {
	for light := uint32(1); light <= 200; light++ {
		for _, heavy := range []uint32{light + 1, 200, 201, 997, 10_000} {
			asked := []uint32{0, light, (light + heavy) / 2, heavy}
			got := slices.Clone(asked)
			shortenCycle(got)
			if got[0] != 0 || got[1] > 20*divisor(got) || heavy >= 40*light && got[1] != divisor(got) {
				t.Fatalf("%v became %v, whose cycle is long", asked, got)
			}
			for i := 2; i < len(got); i++ {
				if off := float64(got[i]) / float64(got[1]) / (float64(asked[i]) / float64(light)); math.Abs(off-1) > 0.0251 {
					t.Fatalf("%v became %v, which are other shares", asked, got)
				}
			}
		}
	}
}

func TestARampClimbsAndIsReadBackFromAWeight(t *testing.T) {
	for _, full := range []uint32{10, 20, 50, 90, 1000} {
		ramp := Ramp{Period: 7 * time.Second, divisor: 10}
		last := uint32(1)
		for age := time.Duration(0); age < ramp.Period; age += 100 * time.Millisecond {
			weight := ramp.Weight(full, age)
			if weight < last || weight >= full || ramp.Weight(full, ramp.Age(full, weight)) != weight {
				t.Fatalf("on the way to %d: %d follows %d at %v, and reads back as the age %v", full, weight, last, age, ramp.Age(full, weight))
			}
			last = weight
		}
		if ramp.Weight(full, 0) > full/10 || ramp.Weight(full, ramp.Period) != full || ramp.Age(full, full) != ramp.Period {
			t.Errorf("the ramp to %d has the wrong ends", full)
		}
	}
}

func TestMaglevGetsWeightsThatItDoesNotCut(t *testing.T) {
	for _, tc := range []struct {
		light, heavy uint32
		ratio        float64
		narrowed     bool
	}{{7, 90, 90.0 / 7, false}, {10, 90, 9, false}, {5, 101, 20.2, false}, {1, 63, 63, false}, {1, 99, 63, true}, {1, 10_000, 63, true}} {
		s := newScene()
		s.service.Balancing = cluster.Balancing{Scheduler: "mh", Weights: byPod(tc.light, tc.heavy)}
		s.slice("10.0.0.1", "10.0.0.2").Endpoints[0].Pod = "canary-1"
		p := s.plan()
		light := p.Frontends[0].Endpoints[0].Weight
		heavy := p.Frontends[0].Endpoints[1].Weight
		if ratio := float64(heavy) / float64(light); heavy/gcd(light, heavy) > 63 || math.Abs(ratio/tc.ratio-1) > 0.025 || (len(p.Problems) > 0) != tc.narrowed {
			t.Errorf("%d:%d became %d:%d, with the problems %q", tc.heavy, tc.light, heavy, light, p.Problems)
		}
	}
}
