package check

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
)

func TestAnAnswerNamesNothingOfItsNode(t *testing.T) {
	node := &cluster.Node{
		Addrs:    []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")},
		PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24"), netip.MustParsePrefix("fd00:244:1::/64")},
	}
	for text, want := range map[string]string{
		"known by the Node's podCIDR 10.244.1.0/24":            "known by the Node's podCIDR <range>",
		"podCIDR fd00:244:1::/64 says who":                     "podCIDR <range> says who",
		`there is no Node "node": set this node's name`:        "there is no Node <name>: set this node's name",
		"TCP 10.0.0.1:30080 would go; add 10.0.0.1/32":         "TCP <address>:30080 would go; add <address>/32",
		"TCP [fd00::1]:30080 would go; add fd00::1/128":        "TCP [<address>]:30080 would go; add <address>/128",
		"read tcp 10.0.0.1:41234->10.0.0.9:6443: reset":        "read tcp 10.0.0.9:6443: reset",
		"10.0.0.10:80, 110.0.0.1, fd00::1:5 and 10.244.0.0/16": "10.0.0.10:80, 110.0.0.1, fd00::1:5 and 10.244.0.0/16",
	} {
		if got := withoutIdentity([]clustercheck.Finding{{Text: text}}, "node", node)[0].Text; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
