//go:build e2e

package e2e

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// Calico gives out addresses without regard to the Nodes' podCIDRs, and the chart has no clusterCIDR.
func TestPodOutsideItsNodesRangeIsAnInsideClient(t *testing.T) {
	for name, clusterCIDR := range map[string]rig.Option{
		"with a clusterCIDR": rig.Config(func(*rig.Configuration) {}),
		"without one":        rig.Config(func(c *rig.Configuration) { c.ClusterCIDR = "" }),
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.BeginBare(t)
			web := balancerOf(s, "web", s.PodA).With(policyExternalLocal)
			s.Apply(web)
			s.Start(s.Node2, clusterCIDR)
			waitBalancerBound(s, s.Node2, web)

			stray := rig.Addrs{V4: netip.MustParseAddr("10.244.77.4"), V6: netip.MustParseAddr("fd00:244:77::4")}
			const both = "ip %s %s %s; ip -6 %[1]s %[4]s %[5]s"
			route := func(h *rig.Host, v4, v6 string) {
				s.RunAtEnd(h, both, "route del", stray.V4, "", stray.V6, "")
				s.Run(h, both, "route add", stray.V4, v4, stray.V6, v6)
			}
			s.RunAtEnd(s.FarClient, both, "address del", stray.V4, "dev eth0", stray.V6, "dev eth0")
			s.Run(s.FarClient, both, "address add", stray.V4, "dev eth0", stray.V6, "dev eth0 nodad")
			route(s.Node2.Host, "dev veth-farClient", "dev veth-farClient")
			route(s.Node1.Host, "via "+s.Node2.Addrs.V4.String(), "via "+s.Node2.Addrs.V6.String())

			for _, family := range rig.Families {
				for _, target := range []rig.Target{web.NodePort(s.Node2), web.LoadBalancerIP()} {
					answer, err := s.FarClient.AskFrom(netip.AddrPortFrom(stray.In(family), 0), target.In(family))
					if err != nil || !stray.Has(answer.Client.Addr()) {
						t.Errorf("%s: the backend saw %s, %v; want the pod's own address", target.In(family), answer.Client, err)
					}
				}
			}
			s.Expect(rig.From(s.Client, web.NodePort(s.Node2)).Dropped())
		})
	}
}
