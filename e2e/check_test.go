//go:build e2e

package e2e

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestCheckOnAnEmptyNodeChangesNothing(t *testing.T) {
	s := rig.BeginBare(t)
	s.Apply(balancerOf(s, "web", s.FarA))
	for _, name := range ipvsSysctls {
		s.SetSysctl(s.Node2.Host, name, "0")
	}
	for _, c := range []struct {
		option rig.Option
		status int
		says   []string
	}{
		{rig.Flags(), 0, []string{`ok +API access +\d+ Services`, `ok +running proxy +none`, `ok +virtual servers +none`}},
		{rig.Config(func(c *rig.Configuration) { c.ClusterCIDR = "10.244.0.0/99" }), 1, []string{`FAIL +config .*clusterCIDR`, `ok +ipset`}},
		{withScheduler("nosuch"), 1, []string{`FAIL +config .*ipvs.scheduler: "nosuch"`}},
		{rig.Flags("--master=https://127.0.0.1:1"), 1, []string{`FAIL +API access .*connection refused`, `ok +ipset`}},
		{rig.Unprivileged(), 1, []string{`FAIL +privileges .*NET_ADMIN`}},
	} {
		wantExit(t, s.Exec(s.Node2, rig.Subcommand("check"), c.option), c.status, c.says...)
	}

	if state := s.KernelState(s.Node2) + s.Run(s.Node2.Host, "ip -brief link show type dummy"); state != "" {
		t.Errorf("the kernel is no longer empty:\n%s", state)
	}
	for _, name := range ipvsSysctls {
		if s.Sysctl(s.Node2.Host, name) != "0" {
			t.Errorf("%s was changed", name)
		}
	}
}

func TestCheckBesideKubeProxyNamesWhatWouldGo(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	s.Apply(balancerOf(s, "web", s.FarA))
	excluding := rig.Config(func(c *rig.Configuration) { c.IPVS.ExcludeCIDRs = []string{"172.16.0.1/32"} })
	s.Start(s.Node2, rig.KubeProxy("ipvs"), excluding)
	s.Run(s.Node2.Host, "ipvsadm -A -t 172.16.0.1:80 -s rr")

	exit := s.Exec(s.Node2, rig.Subcommand("check"))
	t.Log("\n" + exit.Output)
	wantExit(t, exit, 0, `running proxy +kube-proxy in ipvs mode`, `leftovers .*IPVS mode`, `warn +virtual servers .*add 172.16.0.1/32 to ipvs.excludeCIDRs`)
	if doomed := matches(`.*would be removed.*`, exit.Output); len(doomed) != 1 {
		t.Errorf("want only the foreign virtual server named, got %q", doomed)
	}

	s.Stop(s.Node2)
	before := s.KernelState(s.Node2)
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check"), excluding), 0, `ok +virtual servers +none`)
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check")), 0, `warn +virtual servers`)
	if diff := cmp.Diff(before, s.KernelState(s.Node2)); diff != "" {
		t.Errorf("the kernel changed (-before +after):\n%s", diff)
	}
}

func TestCheckBesideTheProxyTakesItsFlagsAndNamesFirewalls(t *testing.T) {
	s := rig.BeginBare(t)
	s.Apply(balancerOf(s, "web", s.FarA))
	s.Start(s.Node2, rig.LegacyIPTables(), rig.Config(func(c *rig.Configuration) {
		c.ClusterCIDR = ""
		c.IPVS.Scheduler = "lc"
	}))
	s.Run(s.Node2.Host, "ip6tables-nft -P INPUT DROP")

	wantExit(t, s.Exec(s.Node2, rig.OnlyArguments("check")), 0,
		`ok +flags .*--hostname-override=node2`, `ok +scheduler +lc`, `ok +running proxy +ipvs-proxy`, `ok +virtual servers +none`,
		`ok +pods .*podCIDR 10.244.2.0/24`, `warn +INPUT policy .*--input-accept-outside`)

	s.Stop(s.Node2)
	// Without the lock, as in a pod that does not mount it, the proxy could not add its accepts.
	s.RunAtEnd(s.Node2.Host, "touch /run/xtables.lock")
	s.Run(s.Node2.Host, "iptables-legacy -P FORWARD DROP; rm /run/xtables.lock")
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check"), rig.Flags("--input-accept-outside")), 1,
		`ok +INPUT policy`, `FAIL +iptables backend .*iptables-legacy -I FORWARD`)
}
