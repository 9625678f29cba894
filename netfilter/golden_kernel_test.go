//go:build kernel

package netfilter_test

import (
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

var (
	ownerComment = regexp.MustCompile(` # progname .*`)
	guardTables  = regexp.MustCompile(`(?ms)^table \w+ ipvs-proxy-guard \{.*?^\}\n`)
)

// The node is dual-stack, has iptables' policies at DROP, is half-way through a take-over, and has hostPorts, suspects and a tunnel of each kind.
func TestGoldenRuleset(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, `ip link add eth0 up type dummy; ip addr add 192.0.2.1/24 dev eth0
		for program in iptables ip6tables; do $program -P INPUT DROP; $program -P FORWARD DROP; done
		nft 'add table ip kube-proxy; add table inet portmap; add chain inet portmap hostports
			add chain inet portmap prerouting { type nat hook prerouting priority dstnat; }
			add rule inet portmap prerouting fib daddr type local jump hostports'`)
	config := netfilter.BaseConfig
	config.LocalhostNodePorts = true
	config.Extensions = []netfilter.Extension{
		takeover.Rules{Yield: takeover.YieldListed},
		direct.Rules{
			IPv4: direct.Tunnel{On: true, Source: netip.MustParseAddr("192.0.2.1")},
			IPv6: direct.Tunnel{On: true, GUE: true, Source: netip.MustParseAddr("2001:db8::1")},
		},
		outlier.Rules{},
		netfilter.PoolRules{PortRanges: true, TargetPorts: true},
	}
	config.Addrs = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	config.NodePortAddrs = []netip.Addr{config.Addrs[0], netip.MustParseAddr("2001:db8::1")}
	c := netfilter.Installed(t)
	netfilter.Must(t, c.Install(config))
	// One element in each set, since nft prints more in the order of their hashes.
	// IPv4 goes first, since it prints the guard's tables in the order of their creation.
	for _, pair := range [][2]string{{"203.0.113.1:80", "10.96.0.1:8080"}, {"[2001:db8:1::1]:80", "[fd00:96::1]:8080"}} {
		frontend := pair[0]
		clusterIP := pair[1]
		for _, set := range netfilter.CountedSets() {
			const mark = 0x40000001
			e := netfilter.Element{Set: set, Key: netfilter.TCP(frontend), Target: netip.MustParseAddrPort(clusterIP), LastPort: 89}
			e.Key.Fwmark = mark
			e.Choice = netfilter.NewPoolChoice(netfilter.Draw{OneIn: 10, Mark: mark}, netfilter.Draw{OneIn: 1, Mark: mark + 1})
			e.Choice.ByClient = true // a counter's rule has a random value
			netfilter.Must(t, c.Add([]netfilter.Element{e})...)
		}
	}
	netfilter.Must(t, outlier.NFTables{Rules: c}.Listen([]netip.Addr{netip.MustParseAddr("10.244.2.2"), netip.MustParseAddr("fd00:244:2::2")}))
	got := ownerComment.ReplaceAllString(testutil.Run(t, "nft --stateless list ruleset"), "") + "\n"

	const path = "testdata/ruleset.nft"
	golden, err := os.ReadFile(path)
	netfilter.Must(t, err)
	want := string(golden)
	hasOwnerFlag := version.MustParseGeneric(host.KernelRelease()).AtLeast(version.MajorMinor(5, 12))
	if !hasOwnerFlag {
		want = guardTables.ReplaceAllString(want, "")
	}
	if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")); diff != "" {
		t.Errorf("%s, which \"make update-ruleset\" rewrites on Linux 5.12 or later (-want +got):\n%s", path, diff)
		if hasOwnerFlag {
			t.Log("\nruleset>" + strings.ReplaceAll(strings.TrimSpace(got), "\n", "\nruleset>"))
		}
	}
}
