package explain

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestRangesAndSharesAreExplainedAlikeOnNodesThatAgree(t *testing.T) {
	canary := []cluster.WeightRule{{Subject: cluster.PodName, Pattern: "web-1", Share: 100}}
	ranges := []cluster.PortRange{{Protocol: ipvs.TCP, First: 70, Last: 11000}}
	for name, test := range map[string]struct {
		asked    cluster.Balancing
		affinity uint32
		local    bool
		patterns []string
	}{
		"shares": {
			asked:    cluster.Balancing{Weights: canary, Scheduler: "lc"},
			patterns: []string{"between groups: pod:web-1 gets 1%, the other endpoints get 99%", "web-1 .* gets 1%", "scheduler is lc", "!wrr", "!shares are exact"},
		},
		"shares by client":    {asked: cluster.Balancing{Weights: canary, Scheduler: "mh", Flags: new(ipvs.SchedFallback)}, patterns: []string{"by a hash of the client's address"}},
		"shares, no endpoint": {asked: cluster.Balancing{Weights: canary}, local: true, patterns: []string{":\n  The scheduler is rr", "!wrr"}},
		"shares and affinity": {asked: cluster.Balancing{Weights: canary}, affinity: 60, patterns: []string{"scheduler is wrr", "shares are exact", "!group"}},
		"ranges": {
			asked:    cluster.Balancing{PortRanges: ranges},
			patterns: []string{"TCP 10.96.0.10:70-11000, .*\n  The port ranges are tcp/70-79, tcp/81-11000", "not part of the ranges: tcp/80", "!on all ports"},
		},
		"ranges and affinity": {asked: cluster.Balancing{PortRanges: ranges}, affinity: 60, patterns: []string{"same endpoint on every port", "!flag-3"}},
		"ranges and direct":   {asked: cluster.Balancing{PortRanges: ranges, Direct: true}, patterns: []string{"Problem: .*not available for port ranges"}},
	} {
		t.Run(name, func(t *testing.T) {
			service, slices := shop()
			service.Balancing = test.asked
			service.AffinitySeconds = test.affinity
			service.ExternalLocal = test.local
			first := Explain(onNode1(service, slices))
			wantText(t, first, test.patterns...)
			wantText(t, WithoutNode(service, slices, nil, From{}, StandIns{}), test.patterns...)
			if diff := cmp.Diff(first.Lines, Explain(onNode(service, slices, "node3", ip("192.168.0.3"))).Lines); diff != "" {
				t.Errorf("-node1 +node3:\n%s", diff)
			}
		})
	}
}

func TestARangeSaysWhichPortsTheNodeKeeps(t *testing.T) {
	service, slices := shop()
	service.ExternalIPs = []netip.Addr{ip("192.168.0.1")}
	service.Balancing.PortRanges = []cluster.PortRange{{Protocol: ipvs.TCP, First: 10000, Last: 11000}}
	wantText(t, Explain(onNode1(service, slices)), "tcp/10250 on 192.168.0.1 is left out of the port ranges: it belongs to")
}
