//go:build kernel

package node

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

func TestStaleLegacyRulesServeOnlyUntilWeTakeOver(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "iptables-legacy -t nat -N KUBE-NODEPORTS")
	h := newKernel(&config.Config{}, nil)
	defer h.Close()
	for _, id := range kubeproxy.Sets(false) {
		if err := h.Sets.Ensure(id.Set()); err != nil {
			t.Fatal(err)
		}
	}
	for _, yield := range []takeover.Yield{takeover.YieldAll, takeover.YieldListed, takeover.YieldNone} {
		if err := h.Rules.Install(netfilter.Config{Extensions: []netfilter.Extension{takeover.Rules{Yield: yield}}}); err != nil {
			t.Fatal(err)
		}
		if serving, err := h.Predecessor().Serving(); err != nil || serving != (yield != takeover.YieldNone) {
			t.Errorf("with yield %d: Serving() = %t, %v", yield, serving, err)
		}
	}
}

func TestHandBackLeavesOnlyWhatKubeProxyShares(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "iptables-legacy -P FORWARD DROP; ip addr add 192.0.2.1/32 dev lo")
	h, err := Open(&config.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	vip := netip.MustParseAddr("10.96.0.1")
	err = hostfirewall.WriteLegacyAccepts(false)
	err = errors.Join(err, h.Device.Ensure(), h.Device.Bind([]netip.Addr{vip})[0],
		h.Device.AddSourceRoutes([]ipvs.SourceRoute{{Addr: vip, Source: netip.MustParseAddr("192.0.2.1")}})[0])
	err = errors.Join(err, h.outlierTraffic().Listen([]netip.Addr{vip}))
	if err = errors.Join(err, h.RemoveOwn()); err != nil {
		t.Fatal(err)
	}
	left := testutil.Run(t, "nft list tables; iptables-legacy -S FORWARD; ip route show table local 10.96.0.1")
	if want := "-P FORWARD DROP\nlocal 10.96.0.1 dev kube-ipvs0 proto kernel scope host src 10.96.0.1"; left != want {
		t.Errorf("left:\n%s\nwant:\n%s", left, want)
	}
}

func TestLegacyIPv6ForwardChainCountsOnlyWhereIPv6IsRouted(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	withoutXtablesLock(t)
	testutil.Run(t, "ip6tables-legacy -P FORWARD DROP")
	h, err := Open(&config.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	for _, forwarding := range []string{"0", "1"} {
		testutil.Run(t, "echo "+forwarding+" >/proc/sys/net/ipv6/conf/all/forwarding")
		_, err := h.Settings.Ensure()
		foreseen := hostfirewall.CheckLegacyForward()
		want := forwarding == "1"
		if (err != nil) != want || (foreseen != nil) != want {
			t.Errorf("with forwarding=%s: Ensure() = %v, CheckAccepts() = %v", forwarding, err, foreseen)
		}
	}
}
