//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// hostFirewall is Node2's iptables, in one backend.
type hostFirewall struct {
	s       *rig.Scenario
	backend string
}

// run runs a line for each family, with its program in $p.
func (f hostFirewall) run(line string) string {
	return f.s.Run(f.s.Node2.Host, "for p in iptables-%s ip6tables-%[1]s; do %s; done", f.backend, line)
}

// acceptEssentials accepts only the API server and neighbour discovery in INPUT: not lo, and not established connections.
func (f hostFirewall) acceptEssentials() {
	f.s.Run(f.s.Node2.Host, "iptables-%s -A INPUT -s 192.0.2.1 -j ACCEPT; ip6tables-%[1]s -A INPUT -p ipv6-icmp -j ACCEPT", f.backend)
}

// dropByDefault has INPUT and FORWARD drop everything that acceptEssentials does not accept.
func (f hostFirewall) dropByDefault() {
	f.acceptEssentials()
	f.run("$p -P INPUT DROP; $p -P FORWARD DROP")
}

// waitForOurJumpToEnd waits until the last rule of a chain is the jump to our accepts, in both families.
func (f hostFirewall) waitForOurJumpToEnd(chain string) {
	f.s.Eventually(func() error {
		if last := f.run("$p -S " + chain + " | tail -n 1"); strings.Count(last, "-j IPVS-PROXY-ACCEPT\n") != 2 {
			return fmt.Errorf("the last rules of %s are:\n%s", chain, last)
		}
		return nil
	})
}

// The engine's jump is the last rule of FORWARD, as under Calico's Append mode. The first is kube-proxy's, as during a take-over.
func TestPolicyEngineDeniesADirectClient(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	s.Start(s.Node2, auditingEvery(time.Hour), rig.Flags("--input-accept-outside"))
	t.Cleanup(func() {
		s.Kill(s.Node1)
		wantExit(t, s.Exec(s.Node1, rig.Flags("--cleanup")), 0)
	})
	web := direct(balancerOf(s, "web", s.FarA))
	applyDirect(s, []*rig.Node{s.Node1, s.Node2}, web)
	firewall := hostFirewall{s, "nft"}
	firewall.run("$p -N ENGINE; $p -A FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT; $p -A FORWARD -j ENGINE")
	wantPolicyToDecide := func() {
		t.Helper()
		firewall.run("$p -F ENGINE")
		for _, target := range web.LoadBalancerIP().BothFamilies() {
			s.Reaches(s.Outside, target, s.FarA)
		}
		firewall.run("$p -A ENGINE -m conntrack --ctstate NEW -j DROP")
		s.Expect(rig.From(s.Outside, web.LoadBalancerIP()).Dropped())
	}
	wantPolicyToDecide()

	// The wrapped packets cross INPUT, and the unwrapped ones FORWARD.
	firewall.dropByDefault()
	firewall.waitForOurJumpToEnd("FORWARD")
	firewall.run("$p -D FORWARD -j ENGINE; $p -A FORWARD -j ENGINE")
	firewall.waitForOurJumpToEnd("FORWARD")
	wantPolicyToDecide()
}

// kube-router saves and restores the whole table at each sync, and moves its jumps.
func TestRewriteOfTheFilterTableIsNoRepair(t *testing.T) {
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	firewall := hostFirewall{s, "nft"}
	firewall.run("$p -N ENGINE; $p -A FORWARD -j REJECT")
	s.Start(s.Node2, auditingEvery(time.Hour))

	firewall.run("$p-save -t filter | sed 's/^-A FORWARD -j REJECT/-A FORWARD -j ENGINE\\n&/' | $p-restore")
	s.Eventually(func() error {
		const want = "-A FORWARD -j ENGINE\n-A FORWARD -j IPVS-PROXY-ACCEPT\n-A FORWARD -j REJECT"
		if rules := firewall.run("$p -S FORWARD"); strings.Count(rules, want) != 2 {
			return fmt.Errorf("FORWARD holds:\n%s", rules)
		}
		return nil
	})
	s.Sync()
	s.Expect(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA), rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA))
	if repairs := repairsOf(s, s.Node2, "rules"); repairs != 0 {
		t.Errorf("%v repairs are counted", repairs)
	}
}

func TestUpgradeBehindAFirewall(t *testing.T) {
	first := fetch.Releases[0]
	second := fetch.Releases[1]
	for _, c := range []struct {
		release fetch.Release
		backend string
	}{{first, "nft"}, {second, "nft"}, {second, "legacy"}} {
		t.Run(c.release.Version+"/"+c.backend, func(t *testing.T) {
			rig.Slow(t)
			s := rig.BeginBare(t)
			web := balancerOf(s, "web", s.PodA)
			steered := balancerOf(s, "steered", s.PodA).With(policyExternalLocal)
			s.Apply(web, steered)
			firewall := hostFirewall{s, c.backend}
			if c.release == first { // it knew no INPUT policy
				firewall.run("$p -P FORWARD DROP")
			} else {
				firewall.dropByDefault()
			}
			s.Start(s.Node2, rig.Release(c.release), rig.LegacyIPTables()) // which has the rig wipe that backend too
			waitBalancerBound(s, s.Node2, steered)

			paths := []rig.Path{
				rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA),
				rig.From(s.FarClient, web.NodePort(s.Node2)).Reaches(s.PodA),
				rig.From(s.FarClient, steered.LoadBalancerIP()).Reaches(s.PodA),
				rig.From(s.Node2.Host, web.ClusterIP()).Reaches(s.PodA),
			}
			s.Throughout(s.HoldPaths(paths...), paths, func() {
				s.Start(s.Node2)
				s.Logs(s.Node2, "In step with the cluster")
			})
			if left := firewall.run("$p -S | grep -v IPVS-PROXY-ACCEPT"); strings.Contains(strings.ToUpper(left), "IPVS-PROXY") {
				t.Errorf("the release's rules are left:\n%s", left)
			}
		})
	}
}
