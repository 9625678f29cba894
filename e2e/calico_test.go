//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// These rules stand in for Felix's nftables dataplane and for kube-proxy's nftables mode.
// Their arguments are the family, the denied client, the ClusterIP and the endpoint.
const (
	beforeFelixRestarts = `table %[1]s calico {
	chain filter-cali-INPUT { }
	chain filter-FORWARD { type filter hook forward priority 0; %[1]s saddr %[2]s drop; }
}
table %[1]s kube-proxy {
	chain services { %[1]s daddr %[3]s meta l4proto { tcp, udp } dnat to %[4]s; }
	chain nat-prerouting { type nat hook prerouting priority dstnat; jump services; }
}
`
	// Only now does the policy hold for what IPVS forwards, which crosses the output hook.
	afterFelixRestarts = `table %[1]s calico {
	chain filter-cali-forward-check { }
	chain filter-OUTPUT { type filter hook output priority 0; %[1]s saddr %[2]s drop; }
}
`
)

func TestTakeOverBesideCalicoAdmitsNoDeniedClient(t *testing.T) {
	s := rig.BeginBare(t)
	node := s.Node2
	denied := s.FarB
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	load := func(rules string) {
		backend := s.FarA.Addrs.At(rig.BackendPort)
		service := web.ClusterIP().Addrs
		s.Run(node.Host, "nft -f - <<END\n%s%sEND",
			fmt.Sprintf(rules, "ip", denied.Addrs.V4, service.V4, backend.AddrPort()),
			fmt.Sprintf(rules, "ip6", denied.Addrs.V6, service.V6, backend.IPv6().AddrPort()))
	}
	load(beforeFelixRestarts)

	s.NeverAnswered([]*rig.Host{denied}, web.ClusterIP(), func() {
		s.AlwaysAnswered([]*rig.Host{s.FarClient}, web.ClusterIP().UDP(), func() {
			s.Launch(node, rig.Mode("nftables"))
			s.Logs(node, "Waiting for Calico's Felix")
			s.Run(node.Host, "ip link show kube-ipvs0")
			if traces := s.Run(node.Host, "ipvsadm --save -n"); traces != "" {
				t.Errorf("IPVS serves before Felix is back:\n%s", traces)
			}
			load(afterFelixRestarts)
			s.WaitReady(node)
			s.Eventually(func() error {
				if chains := s.Run(node.Host, "nft list chains"); strings.Contains(chains, "chain services") {
					return fmt.Errorf("kube-proxy's rules are still there:\n%s", chains)
				}
				return nil
			})
		})
	})

	s.SetEndpoints(web, rig.Ready(s.PodA))
	s.Reaches(s.FarClient, web.ClusterIP(), s.PodA)
	// Felix would change its dataplane if this table had no chain.
	if table := s.Run(node.Host, "nft list table ip kube-proxy"); !strings.Contains(table, "chain ") {
		t.Errorf("kube-proxy's table has no chain left:\n%s", table)
	}
}
