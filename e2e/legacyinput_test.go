//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestLegacyInputPolicyDrop(t *testing.T) {
	const lock = "/run/xtables.lock"
	s := rig.BeginBare(t)
	firewall := hostFirewall{s, "legacy"}
	web := balancerOf(s, "web", s.PodA)
	hostNetwork := balancerOf(s, "host-network", s.Node2.Host).With(policyExternalLocal)
	s.Apply(web, hostNetwork)
	s.RunAtEnd(s.Node2.Host, "touch %s", lock)

	// Only the API server and neighbour discovery are let in. The lack of the lock does not stop the start.
	firewall.acceptEssentials()
	firewall.run("$p -P INPUT DROP; rm " + lock)
	s.Launch(s.Node2, rig.LegacyIPTables(), auditingEvery(time.Second))
	s.Logs(s.Node2, "Cannot check or restore.*xtables.lock is not mounted.*with: iptables-legacy -N")
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check")), 0, `warn +iptables backend .*with: iptables-legacy -N`, `warn +INPUT policy .*cannot add`)

	s.Run(s.Node2.Host, "touch %s", lock)
	firewall.waitForOurJumpToEnd("INPUT")
	s.WaitReady(s.Node2)
	paths := []rig.Path{
		rig.From(s.Outside, web.NodePort(s.Node2)).Dropped(),
		rig.From(s.FarClient, s.Node2.Addrs.At(rig.BackendPort)).Dropped(),
	}
	for _, from := range []*rig.Host{s.FarClient, s.Node2.Host} {
		paths = append(paths, rig.From(from, web.ClusterIP()).Reaches(s.PodA), rig.From(from, web.NodePort(s.Node2)).Reaches(s.PodA),
			rig.From(from, hostNetwork.ClusterIP()).Reaches(s.Node2.Host))
	}
	s.Expect(paths...)
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check")), 0, `warn +INPUT policy .*add --input-accept-outside`)

	s.Run(s.Node2.Host, "iptables-legacy -A INPUT -d %s -j DROP", web.ClusterIP().Addrs.V4)
	firewall.waitForOurJumpToEnd("INPUT")
	s.Dropped(s.FarClient, web.ClusterIP())

	s.Stop(s.Node2)
	wantExit(t, s.Exec(s.Node2, rig.Confined(), rig.Flags("--cleanup")), 0, "Removed")
	if left := firewall.run("$p -S; ipset list -n"); strings.Contains(left, "IPVS") || strings.Contains(left, "KUBE") {
		t.Errorf("--cleanup has left:\n%s", left)
	}
}
