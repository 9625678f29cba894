//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// The proxy has only what the chart gives its container.
func TestChartsContainerKeepsSysctlsAndForwardsDirectly(t *testing.T) {
	const sysctl = "net.ipv4.vs.expire_quiescent_template"
	s := rig.BeginBare(t)
	gue := rig.Flags("--direct-forwarding=gue")
	s.SetSysctl(s.Node2.Host, "net.ipv4.conf.all.rp_filter", "1")
	wantExit(t, s.Exec(s.Node2, gue, rig.Flags("--init-only")), 0)
	s.Run(s.Node2.Host, "test -e /sys/module/fou")
	web := direct(balancerOf(s, "web", s.FarA))
	s.Start(s.Node2, gue, rig.ConfinedAsInTheChart(), auditingEvery(time.Second))
	applyDirect(s, []*rig.Node{s.Node2}, web)
	routeToNode2(s, web)

	// Ordinary forwarding would masquerade the client.
	for _, target := range web.LoadBalancerIP().BothFamilies() {
		s.SeenAs(s.Outside, target, s.Outside)
	}
	if got := s.Sysctl(s.Node2.Host, "net.ipv4.conf.kube-ipvs-tun4.rp_filter"); got != "2" {
		t.Errorf("the tunnel's rp_filter is %s, want 2", got)
	}

	s.SetSysctl(s.Node2.Host, sysctl, "0")
	s.Eventually(func() error {
		if got := s.Sysctl(s.Node2.Host, sysctl); got != "1" {
			return fmt.Errorf("%s is %s", sysctl, got)
		}
		return nil
	})
	s.Kill(s.Node2)
	wantExit(t, s.Exec(s.Node2, rig.Flags("--cleanup")), 0)
}
