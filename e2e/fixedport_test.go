//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// An NFS client tries again from the same port while its endpoint is dead (kubernetes#84322).
func TestSteeredClientWithAFixedPortLeavesADeadEndpoint(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarB).With(policyExternalLocal)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	s.Run(s.FarB, "nft 'add table inet dead; add chain inet dead in { type filter hook input priority 0; }; add rule inet dead in meta l4proto { tcp, sctp } drop'")
	s.RunAtEnd(s.FarB, "nft delete table inet dead")

	type attempt struct {
		from   *rig.Host
		target rig.Target
	}
	balancer := web.LoadBalancerIP()
	byPort := map[int]attempt{
		10601: {s.Client, balancer},
		10602: {s.Client, balancer.IPv6().SCTP()},
		10603: {s.Client, balancer.SCTP()},
		10604: {s.Node1.Host, balancer.IPv6()},
	}
	for port, a := range byPort {
		if _, err := a.from.AskFromPort(port, a.target); err == nil {
			t.Fatalf("the dead endpoint answered %s at %s", a.from, a.target)
		}
	}

	s.SetEndpoints(web, rig.Ready(s.FarA))

	for port, a := range byPort {
		s.Eventually(func() error {
			if _, err := a.from.AskFromPort(port, a.target); err != nil {
				return fmt.Errorf("from port %d of %s to %s: %w", port, a.from, a.target, err)
			}
			return nil
		})
	}
}
