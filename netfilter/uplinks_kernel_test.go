//go:build kernel

package netfilter

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

var shutOut = regexp.MustCompile(`iifname "(.*)" return`)

// wantUplinks wants the devices whose clients do not pass an INPUT policy of DROP.
func wantUplinks(t *testing.T, f nft.Family, when, want string) {
	t.Helper()
	var names []string
	for _, match := range shutOut.FindAllStringSubmatch(testutil.Run(t, "nft list chain "+f.String()+" ipvs-proxy accept-pod"), -1) {
		names = append(names, match[1])
	}
	if got := strings.Join(names, " "); got != want {
		t.Errorf("%s, the uplinks of %s are %q, want %q", when, f, got, want)
	}
}

// unnumbered makes a node that has its address on lo, links without one, and INPUT policies of DROP.
func unnumbered(t *testing.T) (*Client, Config) {
	t.Helper()
	c := installed(t)
	testutil.Run(t, `for name in bgp0 bgp1 bgp2 bgp3 pod tunnel; do ip link add $name up type dummy; done
		ip address add 192.0.2.1/32 dev lo; ip route add 10.244.1.2 dev pod
		iptables -P INPUT DROP; ip6tables -P INPUT DROP`)
	config := testConfig
	config.Addrs = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("192.0.2.1")}
	return c, config
}

func TestUplinksFollowTheRoutes(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c, config := unnumbered(t)
	config.Pods = Pods{}
	must(t, c.Install(config))
	wantUplinks(t, nft.IPv4, "without a default route", "lo")
	for _, step := range []struct{ line, want string }{
		{"ip -4 route add 0.0.0.0/0 via inet6 fe80::1 dev bgp0", "bgp0 lo"},
		{"ip route add 198.51.100.0/24 nexthop via inet6 fe80::1 dev bgp1 nexthop via 192.0.2.9 dev bgp2 onlink", "bgp0 bgp1 bgp2 lo"},
		{"ip route add 2001:db8:5::/48 via fe80::1 dev bgp3 table 1000", "bgp0 bgp1 bgp2 bgp3 lo"},
		{"ip route replace default dev lo", "bgp1 bgp2 bgp3 lo"},
	} {
		testutil.Run(t, step.line)
		wantIntact(t, c, true, "after "+step.line)
		wantUplinks(t, nft.IPv4, "after "+step.line, step.want)
	}
}

func TestUplinksOfAFamilyWithoutAPodRange(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c, config := unnumbered(t)
	testutil.Run(t, `ip -4 route add 0.0.0.0/0 via inet6 fe80::1 dev bgp0; ip route add 10.0.0.0/8 via inet6 fe80::1 dev bgp1
		ip route add 10.244.2.0/24 via 192.0.2.9 dev tunnel onlink`)
	config.Pods.CIDRs = config.Pods.CIDRs[:1]
	must(t, c.Install(config))
	wantUplinks(t, nft.IPv4, "with a range", "bgp0 bgp1 lo")
	wantUplinks(t, nft.IPv6, "without one", "bgp0 bgp1 lo tunnel")
}

func TestAGatewayAmongPodsMakesNoUplink(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	_, config := unnumbered(t)
	testutil.Run(t, `ip link add cni0 up type dummy; ip address add 10.244.1.1/24 dev cni0
		ip -4 route add 0.0.0.0/0 via inet6 fe80::1 dev bgp0`)
	node := Pods{NodeCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}}
	cluster := Pods{CIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}}
	for _, step := range []struct {
		pods       Pods
		routes     []string
		ipv4, ipv6 string // the uplinks; IPv6 has no pod range
	}{
		{node, []string{"10.244.2.0/24 via 10.244.2.1 dev cni0 onlink"}, "bgp0 lo", "bgp0 lo"},
		{node, []string{"10.8.0.0/24 via 10.244.1.5"}, "bgp0 lo", "bgp0 lo"},
		{node, []string{"10.8.0.0/24 nexthop via inet6 fe80::1 dev pod nexthop via inet6 fe80::1 dev bgp1"}, "bgp0 bgp1 lo", "bgp0 bgp1 lo"},
		{cluster, []string{"10.8.0.0/24 via 10.244.1.5"}, "bgp0 lo", "bgp0 cni0 lo"},
		{cluster, []string{"10.244.2.0/24 dev bgp1", "10.8.0.0/24 via inet6 fe80::1 dev bgp1"}, "bgp0 bgp1 lo", "bgp0 bgp1 lo"},
		{node, []string{"10.244.0.0/16 dev bgp1", "local 10.244.1.9 dev bgp1", "10.8.0.0/24 via 10.244.2.1"}, "bgp0 bgp1 lo", "bgp0 bgp1 lo"},
		{node, []string{"128.0.0.0/1 via 10.244.1.5"}, "bgp0 cni0 lo", "bgp0 cni0 lo"}, // in effect the default route
	} {
		routes := func(verb string) {
			for _, route := range step.routes {
				testutil.Run(t, "ip -4 route "+verb+" "+route)
			}
		}
		routes("add")
		config.Pods = step.pods
		for f, want := range map[nft.Family]string{nft.IPv4: step.ipv4, nft.IPv6: step.ipv6} {
			r := &Ruleset{Family: f, config: config}
			must(t, r.findUplinks())
			if got := strings.Join(r.uplinks.names, " "); got != want {
				t.Errorf("with %v and the routes %q, the uplinks of %s are %q, want %q", step.pods, step.routes, f, got, want)
			}
		}
		routes("del")
	}
}
