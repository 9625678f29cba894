//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// "kubeadm upgrade" and "helm uninstall" do this on every node, and nobody runs hand-back.
func TestKubeProxyComesBackUnannounced(t *testing.T) {
	rig.Slow(t)
	for _, mode := range otherModes() {
		t.Run(mode, func(t *testing.T) {
			s := beginForOtherMode(t)
			// Without a clusterCIDR, kube-proxy masquerades no connection to a ClusterIP.
			noClusterCIDR := rig.Config(func(c *rig.Configuration) { c.ClusterCIDR = "" })
			web := balancerOf(s, "web", s.PodA)
			guarded := balancerOf(s, "guarded", s.PodA).With(admitting("198.51.100.0/24", "2001:db8:ffff::/64"))
			empty := balancerOf(s, "empty")
			s.Apply(web, guarded, empty)
			s.Start(s.Node2, rig.Mode(mode), noClusterCIDR)
			waitBalancerBound(s, s.Node2, guarded)

			s.Stop(s.Node2)
			s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.FarClient, guarded.LoadBalancerIP()).Dropped())

			s.SetEndpoints(web, rig.Ready(s.PodB))
			s.SetEndpoints(empty, rig.Ready(s.PodB))
			s.Apply(guarded.With(admitting()))
			s.Start(s.Node2, rig.KubeProxy(mode), noClusterCIDR)
			s.Expect(
				rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodB).As(s.FarClient),
				rig.From(s.Node2.Host, web.ClusterIP()).Reaches(s.PodB),
				rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodB),
				rig.From(s.FarClient, empty.ClusterIP()).Reaches(s.PodB),
				rig.From(s.FarClient, guarded.LoadBalancerIP()).Reaches(s.PodA))

			// And the proxy takes the node again, over its own old table.
			withoutLoss(s, guarded, func() {
				s.Start(s.Node2, rig.Mode(mode), noClusterCIDR)
				waitKubeProxyRulesGone(s)
			})
		})
	}
}

func TestTakeOverRemovesTheIPTablesModesLegacyChains(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	s.SetSysctl(s.Node2.Host, "net.ipv4.conf.all.route_localnet", "0") // to undo the iptables mode's change
	web := balancerOf(s, "web", s.PodA)
	late := balancerOf(s, "late")
	s.Apply(web, late)
	s.Start(s.Node2, rig.KubeProxy("iptables"), rig.LegacyIPTables())
	s.Run(s.Node2.Host, "iptables-legacy -t nat -N CNI-MASQ; iptables-legacy -t nat -A CNI-MASQ -j KUBE-MARK-MASQ")

	withoutLoss(s, web, func() {
		s.Start(s.Node2, rig.Mode("iptables"))
		s.Eventually(func() error {
			left := matches(`KUBE-[A-Z-]+`, s.Run(s.Node2.Host, "iptables-legacy-save; ip6tables-legacy-save"))
			if fmt.Sprint(left) != "[KUBE-FIREWALL KUBE-MARK-MASQ]" {
				return fmt.Errorf("the legacy tables hold %q, want the kubelet's chain and the one that a neighbour uses", left)
			}
			return nil
		})
	})

	// kube-proxy had a rule that rejects this Service's clients.
	s.SetEndpoints(late, rig.Ready(s.PodB))
	s.Expect(rig.From(s.Outside, late.NodePort(s.Node2)).Reaches(s.PodB), rig.From(s.Node2.Host, late.ClusterIP()).Reaches(s.PodB))
}
