//go:build kernel

package netfilter

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

func TestFelixRulesAreFoundInEveryBackend(t *testing.T) {
	for name, addChain := range map[string]string{
		"nft":       "iptables-nft -N %s",
		"nft6":      "ip6tables-nft -N %s",
		"legacy":    "iptables-legacy -N %s",
		"legacy6":   "ip6tables-legacy -N %s",
		"dataplane": "nft 'add table ip calico; add chain ip calico filter-%s'",
	} {
		t.Run(name, func(t *testing.T) {
			if !testutil.Isolate(t) {
				return
			}
			c := New(nil)
			defer c.Close()
			want := func(rules FelixRules) {
				t.Helper()
				if got, err := c.FelixRules(); err != nil || got != rules {
					t.Errorf("FelixRules() = %+v, %v; want %+v", got, err, rules)
				}
			}
			want(FelixRules{})
			testutil.Run(t, fmt.Sprintf(addChain, "cali-INPUT"))
			want(FelixRules{WithoutIPVS: true})
			testutil.Run(t, fmt.Sprintf(addChain, "cali-forward-check"))
			want(FelixRules{WithIPVS: true})
		})
	}
}

func TestKubeProxysTableIsOnlyEmptiedBesideFelixsNFTablesDataplane(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	const kubeProxyWrites = "nft 'add table ip kube-proxy; add chain ip kube-proxy services'"
	c := New(nil)
	defer c.Close()
	wantChains := func(want string) {
		t.Helper()
		got := testutil.Run(t, `nft list table ip kube-proxy 2>&1 | awk '/chain/ { print $2 } /^Error/ { print "no table" }'`)
		if strings.TrimSpace(got) != want {
			t.Errorf("kube-proxy's table has the chains %q, want %q", got, want)
		}
	}
	testutil.Run(t, "nft 'add table ip calico; add chain ip calico filter-cali-INPUT'; "+kubeProxyWrites)

	for range 2 {
		must(t, c.RemoveLeftovers(0))
		wantChains(kubeproxy.Placeholder)
		wantLeftovers(t, c, 0)
	}

	// kube-proxy comes back, and gets the node.
	testutil.Run(t, kubeProxyWrites)
	wantLeftovers(t, c, kubeproxy.NFTablesMode)
	must(t, c.Uninstall())
	wantChains("services")

	must(t, c.RemoveLeftovers(0), c.Uninstall())
	wantChains("no table")

	testutil.Run(t, kubeProxyWrites)
	must(t, c.RemoveLeftovers(0))
	testutil.Run(t, "nft delete table ip calico")
	must(t, c.RemoveLeftovers(0))
	wantChains("no table")
}
