package plan

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func share(subject cluster.Subject, pattern string, percent float64) cluster.WeightRule {
	return cluster.WeightRule{Subject: subject, Pattern: pattern, Share: cluster.Share(100 * percent)}
}

// weighed gives the Service these rules, and pods. One named "here-*" is on this node, and "near-*" in its zone.
func weighed(rules []cluster.WeightRule, pods ...string) *scene {
	s := newScene()
	s.service.Balancing.Weights = rules
	slice := s.slice()
	for i, pod := range pods {
		e := endpoint(fmt.Sprintf("10.0.%d.%d", i/250, 1+i%250))
		e.Pod = pod
		e.Zone = "b"
		switch kind, _, _ := strings.Cut(pod, "-"); kind {
		case "here":
			e.Node = "node1"
			e.Zone = "a"
		case "near":
			e.Zone = "a"
		}
		slice.Endpoints = append(slice.Endpoints, e)
	}
	return s
}

func weightsOf(f *Frontend) (weights []uint32) {
	for _, e := range f.Endpoints {
		weights = append(weights, e.Weight)
	}
	return weights
}

func TestShares(t *testing.T) {
	type rules = []cluster.WeightRule
	canary := share(cluster.PodName, "canary-*", 10)
	sameNode := share(cluster.SameNode, "", 60)
	sameZone := share(cluster.SameZone, "", 80)
	for name, tc := range map[string]struct {
		rules rules
		pods  string
		want  []uint32
	}{
		"a canary beside one":              {rules{canary}, "canary-1 web", []uint32{1, 9}},
		"a canary beside three":            {rules{canary}, "canary-1 web web web", []uint32{1, 3, 3, 3}},
		"three canaries":                   {rules{canary}, "canary-1 canary-2 canary-3 web", []uint32{1, 1, 1, 27}},
		"only the canary":                  {rules{canary}, "canary-1", []uint32{1}},
		"a fraction":                       {rules{share(cluster.PodName, "canary-*", 0.25)}, "canary-1 web", []uint32{1, 399}},
		"a third is one in three":          {rules{share(cluster.PodName, "canary-*", 33)}, "canary-1 web web", []uint32{1, 1, 1}},
		"plain weights divide the rest":    {rules{canary, rule(cluster.PodName, "big", 200)}, "canary-1 big web", []uint32{1, 6, 3}},
		"weight 0 among the rest":          {rules{canary, rule(cluster.PodName, "off", 0)}, "canary-1 off web", []uint32{1, 0, 9}},
		"this zone":                        {rules{sameZone}, "here near web", []uint32{2, 2, 1}},
		"a plain weight for this node":     {rules{rule(cluster.SameNode, "", 300)}, "here near", []uint32{300, 100}},
		"an empty zone":                    {rules{sameZone}, "web web", []uint32{1, 1}},
		"all for this zone":                {rules{share(cluster.SameZone, "", 100)}, "near web", []uint32{1, 0}},
		"all for an empty zone":            {rules{share(cluster.SameZone, "", 100)}, "web web", []uint32{1, 1}},
		"an empty group, in proportion":    {rules{sameNode, share(cluster.SameZone, "", 30)}, "near web", []uint32{3, 1}},
		"an empty group and nothing left":  {rules{sameNode, share(cluster.SameZone, "", 40)}, "near web", []uint32{1, 0}},
		"a lost zone promotes no canary":   {rules{canary, sameZone}, "canary-1 web", []uint32{1, 9}},
		"nor where nothing was left":       {rules{canary, share(cluster.SameZone, "", 90)}, "canary-1 web", []uint32{1, 9}},
		"groups of pods alone":             {rules{canary, share(cluster.PodName, "web", 30)}, "canary-1 web", []uint32{1, 3}},
		"pods that have all between them":  {rules{canary, share(cluster.PodName, "web", 90)}, "canary-1 web other", []uint32{1, 9, 0}},
		"the percentage of all the others": {rules{canary, share(cluster.Anything, "", 90)}, "canary-1 web", []uint32{1, 9}},
		"only weight 0 is left":            {rules{canary, rule(cluster.Anything, "", 0)}, "web web", []uint32{100, 100}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := weightsOf(&weighed(tc.rules, strings.Fields(tc.pods)...).plan().Frontends[0]); !slices.Equal(got, tc.want) {
				t.Errorf("got the weights %v, want %v", got, tc.want)
			}
		})
	}
}

// wrrCycle lists the real servers in the order in which the kernel's wrr picks them.
func wrrCycle(weights []uint32) (picks []int) {
	for bar := slices.Max(weights); bar > 0; bar -= divisor(weights) {
		for i, weight := range weights {
			if weight >= bar {
				picks = append(picks, i)
			}
		}
	}
	return picks
}

// worstOver300 returns by how many points a group can miss its share, over any 300 connections in a row.
func worstOver300(percent, inGroup, others int) (worst float64) {
	pods := append(slices.Repeat([]string{"canary"}, inGroup), slices.Repeat([]string{"web"}, others)...)
	cycle := wrrCycle(weightsOf(&weighed([]cluster.WeightRule{share(cluster.PodName, "canary", float64(percent))}, pods...).plan().Frontends[0]))
	inWindow := 0
	for i := range len(cycle) + 300 {
		if cycle[i%len(cycle)] < inGroup {
			inWindow++
		}
		if i < 300 {
			continue
		}
		if cycle[(i-300)%len(cycle)] < inGroup {
			inWindow--
		}
		worst = max(worst, math.Abs(float64(inWindow-3*percent))/3)
	}
	return worst
}

// These are the bounds in docs/load-balancing.md.
func TestAShareHoldsOverAny300Connections(t *testing.T) {
	for _, tc := range []struct {
		percent, inGroup, others int // at most
		points                   float64
	}{{99, 3, 3, 2}, {10, 3, 20, 2}, {10, 1, 50, 2}, {99, 6, 6, 4}, {99, 10, 10, 7}} {
		var worst float64
		for percent := range tc.percent {
			for size := range tc.inGroup * tc.others {
				worst = max(worst, worstOver300(1+percent, 1+size%tc.inGroup, 1+size/tc.inGroup))
			}
		}
		if worst > tc.points {
			t.Errorf("%+v: a share is off by %.1f points", tc, worst)
		}
	}
}

func TestTheWidestSharesFitTheKernelsWeights(t *testing.T) {
	rules := []cluster.WeightRule{share(cluster.SameNode, "", 99.99), rule(cluster.PodName, "small", 1), rule(cluster.Anything, "", 10_000)}
	s := weighed(rules, append(slices.Repeat([]string{"web"}, 5000), "here", "small")...)
	s.service.Balancing.SlowStart = time.Minute
	if weights := weightsOf(&s.plan().Frontends[0]); slices.Min(weights) != rampSteps || slices.Max(weights) > math.MaxInt32 || slices.Max(weights) != weights[5000] {
		t.Errorf("the weights go from %d to %d", slices.Min(weights), slices.Max(weights))
	}
}

func TestDirectFrontendsWeighAlikeOnEveryNode(t *testing.T) {
	s := weighed([]cluster.WeightRule{share(cluster.SameNode, "", 80)}, "here", "web")
	s.service.Balancing.Direct = true
	s.service.ExternalIPs = addrs("203.0.113.1")
	f := s.plan().Frontends
	inside := weightsOf(&f[0])
	direct := weightsOf(&f[1])
	if !f[1].Direct || !slices.Equal(inside, []uint32{4, 1}) || !slices.Equal(direct, []uint32{1, 1}) {
		t.Errorf("the ClusterIP has the weights %v, and the external IP %v", inside, direct)
	}
}

func TestARuleThatMatchesNothingIsTold(t *testing.T) {
	type rules = []cluster.WeightRule
	canary := share(cluster.PodName, "canary-*", 10)
	rest := rule(cluster.Anything, "", 90)
	for name, tc := range map[string]struct {
		rules         rules
		pods          string
		edit          func(*scene)
		problem, idle string
	}{
		"a typing error":             {rules: rules{share(cluster.PodName, "canry-*", 10)}, pods: "canary-1 web", problem: `the weight rule "pod:canry-*" matches no endpoint`},
		"a plain weight":             {rules: rules{rule(cluster.ZoneName, "c", 10)}, pods: "web", problem: `the weight rule "zone:c" matches no endpoint`},
		"behind the star":            {rules: rules{rest, canary}, pods: "canary-1", problem: `the weight rule "pod:canary-*" matches no endpoint, because earlier rules match its endpoints first`},
		"behind a wider rule":        {rules: rules{rule(cluster.PodName, "c*", 5), canary}, pods: "canary-1", problem: `the weight rule "pod:canary-*" matches no endpoint, because earlier rules match its endpoints first`},
		"same-node behind the star":  {rules: rules{rest, share(cluster.SameNode, "", 10)}, pods: "here", problem: `the weight rule "same-node" matches no endpoint, because earlier rules match its endpoints first`},
		"a node without a zone":      {rules: rules{share(cluster.SameZone, "", 80)}, pods: "web", edit: func(s *scene) { s.object.Zone = "" }, problem: `the weight rule "same-zone" matches no endpoint where Nodes lack the label topology.kubernetes.io/zone`},
		"a scheduler that ranks":     {rules: rules{canary}, pods: "canary-1", edit: func(s *scene) { s.service.Balancing.Scheduler = "fo"; s.service.AffinitySeconds = 60 }, problem: "wrr is used instead of the scheduler fo, which does not support percentages under ClientIP affinity"},
		"none on this node":          {rules: rules{share(cluster.SameNode, "", 80)}, pods: "web", idle: `the weight rule "same-node" matches no endpoint from this node`},
		"a star with nothing left":   {rules: rules{canary, rest}, pods: "canary-1"},
		"a canary that is not ready": {rules: rules{canary}, pods: "canary-1 web", edit: func(s *scene) { s.slices[0].Endpoints[0].Ready = false }},
		"taken only on this node":    {rules: rules{share(cluster.SameNode, "", 80), rule(cluster.NodeName, "node1", 5)}, pods: "here"},
		"a canary behind same-zone": {rules: rules{share(cluster.SameZone, "", 80), canary}, pods: "canary-1 near",
			problem: `the weight rule "pod:canary-*" matches no endpoint on some nodes, because an earlier same-node or same-zone rule matches first; move it before that rule`},
		"no endpoints yet": {rules: rules{canary}},
	} {
		t.Run(name, func(t *testing.T) {
			s := weighed(tc.rules, strings.Fields(tc.pods)...)
			if tc.edit != nil {
				tc.edit(s)
			}
			if p := s.plan(); strings.Join(p.Problems, ";") != tc.problem || strings.Join(p.IdleRules, ";") != tc.idle {
				t.Errorf("got the problems %q and the idle rules %q", p.Problems, p.IdleRules)
			}
		})
	}
}
