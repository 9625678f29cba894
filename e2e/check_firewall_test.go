//go:build e2e

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestCheckSeesANativeInputChainThatDrops(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.Start(s.Node2)
	addNeighbourTable(s, s.Node2, `chain in { type filter hook input priority 0; policy drop;
		ct state established,related accept; meta l4proto ipv6-icmp accept; }`)
	s.Dropped(s.FarClient, web.ClusterIP())
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check")), 0, `warn +input firewall +the chain inet \S+ in drops`, `ok +SCTP`, `ok +IPv6`)

	// The advice is enough.
	service := web.ClusterIP().Addrs
	s.Run(s.Node2.Host, "nft 'add rule inet neighbour in ip daddr %s accept; add rule inet neighbour in ip6 daddr %s accept'", service.V4, service.V6)
	s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Node2.Host, web.ClusterIP()).Reaches(s.PodA))
}
