package plan

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

func TestDifferencesFromTheOtherModes(t *testing.T) {
	type edits = []func(*scene)
	internal := func(s *scene) { s.service.InternalLocal = true }
	external := func(s *scene) { s.service.ExternalLocal = true }
	nodePort := func(s *scene) { s.service.Ports[0].NodePort = 30080 }
	onNode2 := func(s *scene) { s.service.ExternalIPs = addrs("192.0.2.2") }
	port := func(number uint16) func(*scene) { return func(s *scene) { s.service.Ports[0].Port = number } }
	clusterCIDR := func(list ...string) func(*scene) {
		return func(s *scene) {
			s.options.DetectLocal = config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: prefixes(list...)}
		}
	}
	for name, c := range map[string]struct {
		edits edits
		want  []string
	}{
		"internal Local":                 {edits{internal, nodePort}, nil},
		"external Local":                 {edits{external, nodePort}, nil},
		"both Local":                     {edits{internal, external, nodePort}, []string{`web: both traffic policies are Local`}},
		"external Local, no clusterCIDR": {edits{external, nodePort, clusterCIDR()}, []string{`web: .*pods reach all its endpoints`}},
		"external Local, no pods' range": {
			edits{external, nodePort, clusterCIDR(), func(s *scene) { s.object.PodCIDRs = nil }}, []string{`web: .*\(now 1 of 2\), outside clients are masqueraded.*no longer dropped`}},
		"another node's address": {edits{onNode2}, nil},
		"the kubelet's port":     {edits{onNode2, port(10250)}, []string{`web: TCP 192.0.2.2:10250 .* the kubelet`}},
		"affinity on port 21":    {edits{port(21), func(s *scene) { s.service.AffinitySeconds = 60 }}, []string{`web: on TCP port 21, .* the client's address$`}},
		"an annotation":          {edits{func(s *scene) { s.service.Balancing.Scheduler = "lc" }}, []string{`web: its annotations begin to count`}},
	} {
		for _, mode := range []config.Mode{config.ModeIPTables, config.ModeNFTables} {
			t.Run(name+"/"+string(mode), func(t *testing.T) {
				s := newScene(append(edits{twoNodes, clusterCIDR("10.0.0.0/16"), func(s *scene) { s.slice("10.0.2.1") }}, c.edits...)...)
				wantDifferences(t, Differences(mode, []Input{{Service: s.service, Slices: s.slices}}, s.options, &s.object, s.peers), c.want...)
			})
		}
	}
}
