//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// withoutLoss wants connections through Node2 to last, and new ones to be
// answered, while change runs. The Service's backend must be PodA: that is on
// the other node, so its replies to Outside depend on Node2's masquerade.
func withoutLoss(s *rig.Scenario, web *rig.Service, change func()) {
	nodePort := web.NodePort(s.Node2)
	outside := []*rig.Host{s.Outside}
	var flows []*rig.Flow
	for _, family := range rig.Families {
		flows = append(flows,
			s.Hold(s.FarClient, web.ClusterIP().In(family), s.PodA),
			s.Hold(s.Node2.Host, web.ClusterIP().In(family), s.PodA),
			s.Hold(s.Outside, nodePort.In(family), s.PodA))
	}
	// TCP shows a reset, and UDP a single lost packet, which TCP would send again.
	s.AlwaysAnswered(outside, nodePort.UDP(), func() {
		s.AlwaysAnswered([]*rig.Host{s.FarClient}, web.ClusterIP(), change)
	})
	s.StaysOn(s.PodA, flows...)
	s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, nodePort).Reaches(s.PodA))
}

// matches returns the distinct matches of a pattern, sorted.
func matches(pattern, text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(pattern).FindAllString(text, -1))))
}

// addNeighbourChains adds chains that have kube-proxy's prefix and are the kubelet's and a CNI's.
func addNeighbourChains(s *rig.Scenario) {
	s.Run(s.Node2.Host, `iptables-nft-restore --noflush <<END
*filter
:KUBE-FIREWALL -
-A KUBE-FIREWALL -s 172.31.0.1 -j DROP
-A INPUT -j KUBE-FIREWALL
COMMIT
*nat
:KUBE-ROUTER-SNAT -
-A KUBE-ROUTER-SNAT -s 172.31.0.2 -j MASQUERADE
-A POSTROUTING -j KUBE-ROUTER-SNAT
COMMIT
END`)
}

func wantNeighbourChains(t *testing.T, state string) {
	t.Helper()
	for _, want := range []string{"jump KUBE-FIREWALL", "172.31.0.1", "jump KUBE-ROUTER-SNAT", "172.31.0.2"} {
		if !strings.Contains(state, want) {
			t.Errorf("a neighbour's rule with %q is gone", want)
		}
	}
}

// kubeProxyRules returns the chains and tables of kube-proxy's on Node2.
func kubeProxyRules(s *rig.Scenario) []string {
	found := matches(`chain KUBE-\S+|table ip6? kube-proxy`, s.Run(s.Node2.Host, "nft list chains"))
	return slices.DeleteFunc(found, func(name string) bool { return name == "chain KUBE-FIREWALL" || name == "chain KUBE-ROUTER-SNAT" })
}

func waitKubeProxyRulesGone(s *rig.Scenario) {
	s.Eventually(func() error {
		if left := kubeProxyRules(s); len(left) > 0 {
			return fmt.Errorf("kube-proxy's rules are still there: %q", left)
		}
		return nil
	})
}

func TestTakeOverFromIPVSModeAndRollBack(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	quiet := balancerOf(s, "quiet", s.PodA)
	s.Apply(web, quiet)
	addNeighbourChains(s)
	s.Start(s.Node2, rig.KubeProxy("ipvs"))
	if len(kubeProxyRules(s)) == 0 {
		t.Fatal("kube-proxy wrote no rules")
	}

	// A virtual server that was deleted and made again has lost its count.
	targets := slices.Concat(quiet.ClusterIP().BothFamilies(), quiet.NodePort(s.Node2).BothFamilies(),
		quiet.ExternalIP().BothFamilies(), quiet.LoadBalancerIP().BothFamilies())
	for _, target := range targets {
		s.Ask(s.FarClient, target)
	}
	counted := func() error {
		for _, target := range targets {
			if s.VirtualServer(s.Node2, target).Stats.Connections == 0 {
				return fmt.Errorf("%s has counted no connection", target)
			}
		}
		return nil
	}
	s.Eventually(counted)

	ours := s.LaunchBeside(s.Node2)
	s.LogsOf(ours, "kube-proxy runs on this node, in ipvs mode")
	if state := s.KernelState(s.Node2); strings.Contains(state, "ipvs-proxy") {
		t.Errorf("the waiting proxy has written rules:\n%s", state)
	}
	withoutLoss(s, web, func() {
		s.Promote(ours)
		waitKubeProxyRulesGone(s)
	})
	wantNeighbourChains(t, s.KernelState(s.Node2))

	handBack := s.LaunchBeside(s.Node2, rig.Subcommand("hand-back"))
	s.LogsOf(handBack, "ipvs-proxy still runs")
	withoutLoss(s, web, func() {
		s.Stop(s.Node2)
		s.LogsOf(handBack, "has not written its rules")
		// kube-proxy begins a sync with empty chains, and ends IPv4's before IPv6's.
		s.Run(s.Node2.Host, `for program in iptables-nft ip6tables-nft; do
			printf '*nat\n:KUBE-SERVICES -\n:KUBE-NODE-PORT -\nCOMMIT\n' | $program-restore --noflush
		done
		iptables-nft -t nat -A KUBE-SERVICES -j KUBE-NODE-PORT`)
		s.LogsOf(s.LaunchBeside(s.Node2, rig.Subcommand("hand-back")), "has not written its rules")
		s.Start(s.Node2, rig.KubeProxy("ipvs"))
		wantExit(t, s.ExitOf(handBack), 0, "kube-proxy now serves this node")
	})
	state := s.KernelState(s.Node2)
	if left := matches(`(?i).*ipvs.proxy.*`, state); len(left) > 0 {
		t.Errorf("hand-back has left %q", left)
	}
	wantNeighbourChains(t, state)
	if err := counted(); err != nil {
		t.Errorf("a virtual server was made anew: %v", err)
	}
}

func TestTakeOverFromAnotherMode(t *testing.T) {
	rig.Slow(t)
	for _, mode := range otherModes() {
		t.Run(mode, func(t *testing.T) {
			s := beginForOtherMode(t)
			web := balancerOf(s, "web", s.PodA)
			s.Apply(web)
			restoreARPAtEnd(s, s.Node2)
			s.Start(s.Node2, rig.KubeProxy(mode))
			addNeighbourChains(s)
			if len(kubeProxyRules(s)) == 0 {
				t.Fatal("kube-proxy wrote no rules")
			}

			withoutLoss(s, web, func() {
				s.Start(s.Node2, rig.Mode(mode))
				waitKubeProxyRulesGone(s)
			})

			wantNeighbourChains(t, s.KernelState(s.Node2))
			s.SetEndpoints(web, rig.Ready(s.FarA))
			s.Reaches(s.FarClient, web.ClusterIP(), s.FarA)
		})
	}
}

func TestTakeOverUnderTheLegacyBackend(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.Start(s.Node2, rig.KubeProxy("ipvs"), rig.LegacyIPTables())
	s.Run(s.Node2.Host, "iptables-legacy -N KUBE-FIREWALL")
	ours := s.LaunchBeside(s.Node2)

	withoutLoss(s, web, func() {
		s.Promote(ours)
		s.Eventually(func() error {
			got := matches(`KUBE-[A-Z-]+`, s.Run(s.Node2.Host, "iptables-legacy-save; ip6tables-legacy-save"))
			if want := []string{"KUBE-FIREWALL"}; !slices.Equal(got, want) {
				return fmt.Errorf("the legacy tables hold %q, want %q", got, want)
			}
			return nil
		})
	})
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check")), 0, `ok +iptables backend +legacy tables exist`)

	withoutLoss(s, web, func() {
		s.Stop(s.Node2)
		handBack := s.LaunchBeside(s.Node2, rig.Subcommand("hand-back"))
		s.LogsOf(handBack, "has not written its rules")
		s.Start(s.Node2, rig.KubeProxy("ipvs"), rig.LegacyIPTables())
		wantExit(t, s.ExitOf(handBack), 0, "kube-proxy now serves this node")
	})
}

func TestLegacyForwardPolicyDrop(t *testing.T) {
	const lock = "/run/xtables.lock"
	s := rig.BeginBare(t)
	firewall := hostFirewall{s, "legacy"}
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.RunAtEnd(s.Node2.Host, "touch %s", lock)

	// As after a reboot, with no KUBE-FORWARD, and in a container that lacks the node's lock.
	firewall.run("$p -P FORWARD DROP; rm " + lock)
	options := []rig.Option{rig.LegacyIPTables(), auditingEvery(time.Second)}
	s.Launch(s.Node2, options...)
	s.Logs(s.Node2, "xtables.lock is not mounted.*with: iptables-legacy -I FORWARD")
	if state := s.KernelState(s.Node2); strings.Contains(state, "ipvs-proxy") {
		t.Errorf("the proxy has taken over:\n%s", state)
	}

	s.Run(s.Node2.Host, "touch %s", lock)
	s.WaitReady(s.Node2)
	works := func() {
		s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA))
	}
	works()

	// As when the firewall is loaded anew, or only after we have started.
	firewall.run("$p -F FORWARD")
	s.Eventually(func() error {
		if rules := firewall.run("$p -S FORWARD"); strings.Count(rules, "-j IPVS-PROXY-ACCEPT") != 2 {
			return fmt.Errorf("want our jump in each family:\n%s", rules)
		}
		return nil
	})
	works()

	s.Stop(s.Node2)
	wantExit(t, s.Exec(s.Node2, rig.Confined(), rig.Flags("--cleanup")), 0, "Removed")
	if rules := firewall.run("$p -S FORWARD"); strings.Contains(rules, "-A") || strings.Count(rules, "-P FORWARD DROP") != 2 {
		t.Errorf("--cleanup has left:\n%s", rules)
	}
}

func TestTakeOverFromAnotherIPVSProxy(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	s.Start(s.Node2)
	wantMark := func(want string) {
		t.Helper()
		if rules := s.Run(s.Node2.Host, "nft list chain ip ipvs-proxy from-node"); !strings.Contains(rules, want) {
			t.Errorf("the rules do not set the mark %s:\n%s", want, rules)
		}
	}

	second := s.LaunchBeside(s.Node2, rig.Config(func(c *rig.Configuration) { c.IPTables.MasqueradeBit = new(int32(15)) }))
	s.LogsOf(second, "Waiting.*another ipvs-proxy runs")
	s.Sync()
	wantMark("0x00004000")

	withoutLoss(s, web, func() { s.Promote(second) })
	wantMark("0x00008000")
}
