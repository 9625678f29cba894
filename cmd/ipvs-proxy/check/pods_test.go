package check

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

func TestPods(t *testing.T) {
	v4 := []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	v6 := []netip.Prefix{netip.MustParsePrefix("fd00:244::/64")}
	byCluster := config.DetectLocal{Mode: config.ClusterCIDR}
	for name, c := range map[string]struct {
		detect    config.DetectLocal
		node      *cluster.Node
		dualStack bool
		want      string
	}{
		"clusterCIDR":               {detect: config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: v4}, want: `ok .*clusterCIDR 10.244.0.0/16`},
		"podCIDRs stand in":         {detect: byCluster, node: &cluster.Node{PodCIDRs: v4}, want: `ok .*no IPv4 range.*podCIDR 10.244.0.0/16.*`},
		"neither":                   {detect: byCluster, node: &cluster.Node{}, want: `warn .*IPv4.*masqueraded.*set clusterCIDR.*`},
		"no Node":                   {detect: byCluster, want: `warn .*set clusterCIDR.*`},
		"one family of two":         {detect: byCluster, node: &cluster.Node{PodCIDRs: v6}, dualStack: true, want: `warn .*IPv4.*\nok .*fd00:244::/64.*`},
		"NodeCIDR":                  {detect: config.DetectLocal{Mode: config.NodeCIDR}, node: &cluster.Node{PodCIDRs: v4}, want: `ok .*known by the Node's.*`},
		"NodeCIDR without podCIDRs": {detect: config.DetectLocal{Mode: config.NodeCIDR}, want: `warn .*set detectLocalMode.*`},
		"an interface":              {detect: config.DetectLocal{Mode: config.InterfaceNamePrefix, Interface: "cali"}, want: `ok .*InterfaceNamePrefix cali`},
	} {
		store := cluster.NewStore()
		service := &cluster.Service{Name: cluster.Name{Namespace: "default", Name: "web"}, ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.9")}}
		if c.dualStack {
			service.ClusterIPs = append(service.ClusterIPs, netip.MustParseAddr("fd00:96::9"))
		}
		store.SetService(service)
		if c.node != nil {
			store.SetNode(c.node)
		}
		var out strings.Builder
		(&report{out: &out}).pods(c.detect, store)
		if !regexp.MustCompile(`^` + c.want + `\n$`).MatchString(out.String()) {
			t.Errorf("%s: got %q, want %q", name, &out, c.want)
		}
	}
}

func TestPodsAreKnownByFamily(t *testing.T) {
	v4 := []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	v6 := []netip.Prefix{netip.MustParsePrefix("fd00:244::/64")}
	ip4 := netip.MustParseAddr("10.96.0.9")
	ip6 := netip.MustParseAddr("fd00:96::9")
	for name, c := range map[string]struct {
		detect     config.DetectLocal
		podCIDRs   []netip.Prefix
		clusterIPs []netip.Addr
		want       bool
	}{
		"one family":                 {config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: v4}, nil, []netip.Addr{ip4}, true},
		"one family of two":          {config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: v4}, nil, []netip.Addr{ip4, ip6}, false},
		"podCIDRs of one family":     {config.DetectLocal{Mode: config.NodeCIDR}, v6, []netip.Addr{ip4, ip6}, false},
		"podCIDRs for the other":     {config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: v4}, v6, []netip.Addr{ip4, ip6}, true},
		"a clusterCIDR that is idle": {config.DetectLocal{Mode: config.NodeCIDR, ClusterCIDRs: v4}, nil, []netip.Addr{ip4}, false},
		"an interface":               {config.DetectLocal{Mode: config.BridgeInterface, Interface: "cbr0"}, nil, []netip.Addr{ip4, ip6}, true},
		"no Service and no range":    {config.DetectLocal{Mode: config.ClusterCIDR}, nil, nil, false},
	} {
		store := cluster.NewStore()
		store.SetService(&cluster.Service{Name: cluster.Name{Namespace: "default", Name: "web"}, ClusterIPs: c.clusterIPs})
		store.SetNode(&cluster.Node{PodCIDRs: c.podCIDRs})
		if got := podsKnown(c.detect, store); got != c.want {
			t.Errorf("%s: podsKnown() = %v, want %v", name, got, c.want)
		}
	}
}
