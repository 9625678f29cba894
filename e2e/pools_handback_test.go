//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func poolsOf(s *rig.Scenario, node *rig.Node) []string {
	return matches(`(?m)^-A -f .*`, s.KernelState(node))
}

// startWithPools has Node2 serve a Service with a range and a share, whose endpoints are PodA and FarA.
func startWithPools(s *rig.Scenario, options ...rig.Option) *rig.Service {
	web := withShare(withRanges(balancerOf(s, "web", s.PodA, s.FarA), "9000-9999"), s.FarA)
	s.Apply(web)
	s.Start(s.Node2, options...)
	waitBalancerBound(s, s.Node2, web)
	s.Reaches(s.FarClient, web.ClusterIP().At(inRange), s.PodA, s.FarA)
	return web
}

// wantShareEnded takes the Service of startWithPools, once kube-proxy has been told that its only endpoint is PodB.
// A pool would still lead to the old endpoints.
func wantShareEnded(s *rig.Scenario, web *rig.Service) {
	s.Expect(
		rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodB),
		rig.From(s.Node2.Host, web.ClusterIP()).Reaches(s.PodB),
		rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodB))
}

func wantRangeClosed(t *testing.T, s *rig.Scenario, web *rig.Service) {
	t.Helper()
	for _, target := range web.ClusterIP().At(inRange).BothFamilies() {
		if s.Try(s.FarClient, target) {
			t.Errorf("%s is still answered", target)
		}
	}
}

func TestHandBackToIPVSModeDrainsThePools(t *testing.T) {
	for _, c := range []struct {
		name, drainTimeout string
		clientsClose       bool
	}{{"until the connections end", "10m", true}, {"until the drain timeout", "12s", false}} {
		t.Run(c.name, func(t *testing.T) {
			rig.Slow(t)
			s := rig.BeginBare(t)
			web := startWithPools(s)
			held := rig.Streams(s.HoldPaths(rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA, s.FarA)))
			s.Stop(s.Node2)
			s.Start(s.Node2, rig.KubeProxy("ipvs"))
			handBack := s.LaunchBeside(s.Node2, rig.Subcommand("hand-back"), rig.Flags("--drain-timeout="+c.drainTimeout))
			waitForState(s, s.Node2, "table ip ipvs-proxy", false)

			time.Sleep(2 * time.Second) // hand-back looks for idle pools every second
			s.Keeps(held)
			if len(poolsOf(s, s.Node2)) == 0 {
				t.Error("no pool is left for the open connections")
			}
			if c.clientsClose {
				for _, flow := range held {
					flow.Close()
				}
			}
			wantExit(t, s.ExitOf(handBack), 0, "kube-proxy now serves this node")
			awaitNoPools(s, s.Node2)

			s.SetEndpoints(web, rig.Ready(s.PodB))
			wantShareEnded(s, web)
			wantRangeClosed(t, s, web)
		})
	}
}

func TestPoolsGiveWayWhenKubeProxyComesBackUnannounced(t *testing.T) {
	for _, mode := range append(otherModes(), "ipvs") {
		t.Run(mode, func(t *testing.T) {
			rig.Slow(t)
			s := beginForOtherMode(t)
			web := startWithPools(s, rig.Mode(mode))
			s.Stop(s.Node2)
			s.SetEndpoints(web, rig.Ready(s.PodB))
			s.Start(s.Node2, rig.KubeProxy(mode))
			wantShareEnded(s, web)
			if mode == "ipvs" { // beside another mode, a range may keep its last endpoints until hand-back
				wantRangeClosed(t, s, web)
			}
		})
	}
}
