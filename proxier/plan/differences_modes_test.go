package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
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
		"external Local, no clusterCIDR": {edits{external, nodePort, clusterCIDR()}, []string{`web: .*pods will reach all endpoints`}},
		"external Local, no pods' range": {
			edits{external, nodePort, clusterCIDR(), func(s *scene) { s.object.PodCIDRs = nil }}, []string{`web: .*\(now 1 of 2\), outside clients will be masqueraded.*instead of dropped`}},
		"another node's address": {edits{onNode2}, nil},
		"the kubelet's port":     {edits{onNode2, port(10250)}, []string{`web: TCP 192.0.2.2:10250 .* the kubelet`}},
		"affinity on port 21":    {edits{port(21), func(s *scene) { s.service.AffinitySeconds = 60 }}, []string{`web: on TCP port 21, .* the client's address$`}},
		"an annotation":          {edits{func(s *scene) { s.service.Balancing.Scheduler = "lc" }}, []string{`web: its annotations will take effect`}},
	} {
		for _, mode := range []config.Mode{config.ModeIPTables, config.ModeNFTables} {
			t.Run(name+"/"+string(mode), func(t *testing.T) {
				s := newScene(append(edits{twoNodes, clusterCIDR("10.0.0.0/16"), func(s *scene) { s.slice("10.0.2.1") }}, c.edits...)...)
				wantDifferences(t, Differences(mode, []Input{{Service: s.service, Slices: s.slices}}, s.options, &s.object, s.peers), c.want...)
			})
		}
	}
}

func TestCommonDifferences(t *testing.T) {
	const (
		twoRoutes  = "fixed source port"
		undeclared = "that no Service declares"
		localhost  = "on 127.0.0.1"
	)
	plain := claimant("plain", 1, []cluster.ServicePort{{Port: 80, NodePort: 30080, Protocol: ipvs.TCP}})
	exposed := claimant("exposed", 2, []cluster.ServicePort{{Port: 53, NodePort: 30053, Protocol: ipvs.UDP}}, "203.0.113.1")
	for name, c := range map[string]struct {
		mode      config.Mode
		service   Input
		localhost bool
		want      []string
	}{
		"IPVS has them already":       {config.ModeIPVS, exposed, true, nil},
		"a plain Service":             {config.ModeIPTables, plain, true, []string{twoRoutes}},
		"an exposed Service":          {config.ModeIPTables, exposed, true, []string{twoRoutes, undeclared, localhost}},
		"localhost is closed already": {config.ModeIPTables, exposed, false, []string{twoRoutes, undeclared}},
		"nftables":                    {config.ModeNFTables, exposed, true, []string{twoRoutes, undeclared}},
	} {
		got := CommonDifferences(c.mode, []Input{c.service}, Options{LocalhostNodePorts: c.localhost})
		if !slices.EqualFunc(got, c.want, strings.Contains) {
			t.Errorf("%s: got %q, want a line for each of %q", name, got, c.want)
		}
	}
}
