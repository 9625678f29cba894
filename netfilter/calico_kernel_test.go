//go:build kernel

package netfilter

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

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
