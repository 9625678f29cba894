//go:build kernel

package netfilter

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

const (
	neighbours = `iptables -N KUBE-FIREWALL; iptables -A INPUT -j KUBE-FIREWALL
		iptables -t nat -N KUBE-SVC-not-a-hash; iptables -t mangle -N KUBE-KUBELET-CANARY
		iptables -t nat -A PREROUTING -j KUBE-SVC-not-a-hash; iptables -t nat -A POSTROUTING -j RETURN; nft add table ip calico`
	sharedChains = `iptables -t nat -N KUBE-SERVICES; iptables -t nat -N KUBE-MARK-MASQ
		iptables -t nat -I PREROUTING -j KUBE-SERVICES; iptables -t nat -A KUBE-SERVICES -j KUBE-MARK-MASQ`
	ipvsChains     = `iptables -t nat -N KUBE-NODE-PORT; iptables -t nat -A KUBE-SERVICES -j KUBE-NODE-PORT; ip6tables -N KUBE-IPVS-FILTER`
	iptablesChains = `(echo '*nat'; echo ':KUBE-NODEPORTS - [0:0]'; for i in $(seq 1000 1299 | tr 0189 WXYZ); do c=KUBE-SVC-AAAAAAAAAAAA$i
		echo ":$c - [0:0]"; echo "-A $c -j KUBE-MARK-MASQ"; echo "-A KUBE-SERVICES -j $c"; done; echo COMMIT) | iptables-restore --noflush`
	nftablesTable = `nft 'add table ip6 kube-proxy; add chain ip6 kube-proxy services'`
	everything    = `{ iptables-save; ip6tables-save; nft list tables; } | grep -E 'KUBE|kube|calico|IPVS|ipvs' || true`
)

func wantLeftovers(t *testing.T, c *Client, want kubeproxy.Mode) {
	t.Helper()
	if got, err := c.Leftovers(); err != nil || got != want {
		t.Errorf("Leftovers() = %03b, %v; want %03b", got, err, want)
	}
}

func TestOnlyKubeProxysRulesAndOursAreRemoved(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, neighbours)
	before := testutil.Run(t, everything)
	c := installed(t)
	wantLeftovers(t, c, 0)
	testutil.Run(t, strings.Join([]string{sharedChains, ipvsChains, iptablesChains, nftablesTable}, "\n"))
	wantLeftovers(t, c, kubeproxy.IPVSMode|kubeproxy.IPTablesMode|kubeproxy.NFTablesMode)

	must(t, c.RemoveLeftovers(kubeproxy.IPTablesMode|kubeproxy.NFTablesMode))
	wantLeftovers(t, c, kubeproxy.IPTablesMode|kubeproxy.NFTablesMode)
	testutil.Run(t, "iptables -t nat -C PREROUTING -j KUBE-SERVICES")

	for range 2 {
		must(t, c.RemoveLeftovers(0), c.Uninstall())
	}
	if after := testutil.Run(t, everything); after != before {
		t.Errorf("left:\n%s\nwant:\n%s", after, before)
	}
}

func TestTheMarkChainStaysForANeighbourThatUsesIt(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, sharedChains+`; iptables -t nat -A KUBE-MARK-MASQ -j MARK --or-mark 0x4000
		iptables -t nat -N CNI-DN-1; iptables -t nat -A CNI-DN-1 -j KUBE-MARK-MASQ`)
	c := New(nil)
	defer c.Close()
	must(t, c.RemoveLeftovers(0))
	want := "-N KUBE-MARK-MASQ\n-A CNI-DN-1 -j KUBE-MARK-MASQ\n-A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000"
	if got := testutil.Run(t, "iptables -t nat -S | grep KUBE"); got != want {
		t.Errorf("left:\n%s\nwant:\n%s", got, want)
	}
}
