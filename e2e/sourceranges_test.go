//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestAFamilyWithoutSourceRangesIsOpenAndReported(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := balancerOf(s, "half-open", s.FarA).With(admitting("198.18.0.0/24"))
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	s.Reaches(s.Outside, web.LoadBalancerIP().IPv6(), s.FarA)

	const warning = `load-balancer IP \S+ is open to every client, because loadBalancerSourceRanges has no IPv6 range`
	wantExit(t, dump(s, s.Node1, "default/half-open", "--explain"), 0, "Problem: "+warning)
	wantExit(t, s.Exec(s.Node2, rig.OnlyArguments("check", "services", "--proxy-mode=ipvs", asProxy)), 0, "warn +Service +default/half-open: "+warning)
	s.Start(s.Node2) // Node1's proxy may have used up its Events in earlier scenarios
	s.Eventually(func() error {
		events := s.Events(web)
		if !slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == "SourceRangesMissFamily" }) {
			return fmt.Errorf("the Events are %v", events)
		}
		return nil
	})
}
