//go:build kernel

package netfilter_test

import (
	"fmt"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

func TestYield(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := netfilter.WithFrontends(t)
	testutil.Run(t, fmt.Sprint("iptables -t nat -N KUBE-NODEPORTS; iptables -t nat -A OUTPUT -p udp --dport 53 -j DNAT --to-destination ", netfilter.EndpointAddrPort))
	config := netfilter.BaseConfig
	config.Extensions = []netfilter.Extension{takeover.Rules{}}
	netfilter.Must(t, c.Install(config))
	netfilter.Must(t, c.Add([]netfilter.Element{{Set: takeover.Yielded, Key: netfilter.BalancerKey}, {Set: netfilter.Steered, Key: netfilter.BalancerKey}, {Set: netfilter.SteerTo, Key: netfilter.BalancerKey, Target: netfilter.ClusterIPKey.Addr}})...)
	for yield, want := range map[takeover.Yield]struct{ listed, other string }{
		takeover.YieldNone:   {netfilter.Refusal, netfilter.Refusal},
		takeover.YieldListed: {"the endpoint", netfilter.Refusal},
		takeover.YieldAll:    {"the endpoint", "the endpoint"},
	} {
		config.Extensions = []netfilter.Extension{takeover.Rules{Yield: yield}}
		netfilter.Must(t, c.Install(config))
		netfilter.WantFate(t, netfilter.BalancerKey, want.listed, fmt.Sprint("yield ", yield))
		netfilter.WantFate(t, netfilter.ClusterIPKey, want.other, fmt.Sprint("yield ", yield))
		if got, err := takeover.TookOver(c); err != nil || got != (yield == takeover.YieldNone) {
			t.Errorf("yield %d: TookOver() = %v, %v", yield, got, err)
		}
	}
	netfilter.Must(t, c.Uninstall())
	if got, err := takeover.TookOver(c); err != nil || got {
		t.Errorf("without a table: TookOver() = %v, %v", got, err)
	}
}
