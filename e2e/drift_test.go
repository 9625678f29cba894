//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func auditingEvery(period time.Duration) rig.Option {
	return rig.Config(func(c *rig.Configuration) { c.IPVS.SyncPeriod.Duration = period })
}

// A damage is a script that changes one part of the kernel behind the proxy's back.
type damage struct{ part, script string }

// incidental matches what differs between two equal states: a device's index, and the rig's canary.
var incidental = regexp.MustCompile(`(?m)^\d+: |^.*\b10\.96\.0\.2\b.*$`)

func stateLines(s *rig.Scenario, node *rig.Node) []string {
	lines := strings.Split(incidental.ReplaceAllString(s.KernelState(node), ""), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

// sameLines compares in any order, and names the first few differences.
func sameLines(got, want []string) error {
	surplus := map[string]int{}
	for _, line := range got {
		surplus[line]++
	}
	for _, line := range want {
		surplus[line]--
	}
	var wrong []string
	for line, n := range surplus {
		if n != 0 {
			wrong = append(wrong, fmt.Sprintf("%+d %s", n, line))
		}
	}
	if len(wrong) == 0 {
		return nil
	}
	slices.Sort(wrong)
	return fmt.Errorf("%d lines differ:\n%s", len(wrong), strings.Join(wrong[:min(len(wrong), 20)], "\n"))
}

func repairsOf(s *rig.Scenario, node *rig.Node, part string) int {
	metrics := s.Responds(node.Host, rig.Loopback.At(rig.MetricsPort), "/metrics", http.StatusOK)
	match := regexp.MustCompile(`(?m)^ipvs_proxy_repairs_total\{part="` + part + `"\} (\d+)$`).FindSubmatch(metrics)
	if match == nil {
		return 0
	}
	count, _ := strconv.Atoi(string(match[1])) // only digits
	return count
}

// wantRepaired does each damage to Node2, and wants it counted, logged and undone.
func wantRepaired(t *testing.T, s *rig.Scenario, web *rig.Service, damages []damage) {
	t.Helper()
	paths := []rig.Path{
		rig.From(s.FarClient, web.ClusterIP()).Reaches(s.FarA, s.FarB),
		rig.From(s.FarClient, web.LoadBalancerIP()).Reaches(s.FarA, s.FarB),
		rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.FarA, s.FarB).As(s.Node2.Host),
	}
	s.Expect(paths...)
	whole := stateLines(s, s.Node2)
	done := map[string]int{} // by part
	for _, d := range damages {
		done[d.part]++
		t.Log(d.script)
		before := repairsOf(s, s.Node2, d.part)
		s.Run(s.Node2.Host, "%s", d.script)
		s.Eventually(func() error {
			if repairsOf(s, s.Node2, d.part) == before {
				return fmt.Errorf("no repair of %s is counted", d.part)
			}
			return nil
		})
		s.Eventually(func() error { return sameLines(stateLines(s, s.Node2), whole) })
		s.Logs(s.Node2, fmt.Sprintf(`(Repairing a change that was not ours.*part\W+%s(?s:.*)){%d}`, d.part, done[d.part]))
	}
	s.Expect(paths...)
}

// beginDrift starts a new proxy, which has no earlier repairs to back off from.
func beginDrift(t *testing.T, syncPeriod time.Duration) (*rig.Scenario, *rig.Service) {
	t.Helper()
	s := rig.BeginBare(t)
	web := balancerOf(s, "web", s.FarA, s.FarB)
	s.Apply(web)
	s.Start(s.Node2, auditingEvery(syncPeriod))
	waitBalancerBound(s, s.Node2, web)
	return s, web
}

func TestDriftCoarseDamageNeedsNoAudit(t *testing.T) {
	s, web := beginDrift(t, time.Hour)
	wantRepaired(t, s, web, []damage{
		{"nftables", "nft flush ruleset"},
		{"addresses", fmt.Sprintf("ip address del %s/32 dev kube-ipvs0", web.ClusterIP().Addrs.V4)},
		{"addresses", fmt.Sprintf("ip address del %s/128 dev kube-ipvs0", web.ClusterIP().Addrs.V6)},
		{"addresses", "ip link delete kube-ipvs0"},
		{"ipvs", "ipvsadm -C"},
		{"ipset", "ipset flush"},
	})
}

func TestDriftFineDamageIsFoundByTheAudit(t *testing.T) {
	rig.Slow(t)
	const sysctl = "net.ipv4.vs.expire_nodest_conn"
	s, web := beginDrift(t, time.Second)
	vip := web.ClusterIP().AddrPort()
	backend := s.FarA.Addrs.At(rig.BackendPort).AddrPort()
	rule := regexp.MustCompile(`\tchain (\S+) [^\n]*\n(?:\t\t[^\n]*\n)*?\t\t[^\n]*\bmasquerade\b[^\n]*# handle (\d+)`).
		FindStringSubmatch(s.Run(s.Node2.Host, "nft --handle list table ip ipvs-proxy"))
	if rule == nil {
		t.Fatal("there is no masquerade rule to delete")
	}
	wantRepaired(t, s, web, []damage{
		{"ipvs", fmt.Sprintf("ipvsadm -e -t %s -r %s -m -w 7", vip, backend)},
		{"ipvs", fmt.Sprintf("ipvsadm -d -t %s -r %s", vip, backend)},
		{"ipvs", fmt.Sprintf("ipvsadm -A -t %s -s rr", web.ClusterIP().At(81).AddrPort())},
		{"ipset", fmt.Sprintf("ipset del KUBE-CLUSTER-IP %s,tcp:%d", vip.Addr(), vip.Port())},
		{"nftables", fmt.Sprintf("nft delete rule ip ipvs-proxy %s handle %s", rule[1], rule[2])},
		{"settings", "echo 0 >/proc/sys/" + strings.ReplaceAll(sysctl, ".", "/")},
	})
	if got := s.Sysctl(s.Node2.Host, sysctl); got != "1" {
		t.Errorf("%s is %s, want 1", sysctl, got)
	}
}
