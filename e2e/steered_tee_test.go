//go:build e2e

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// Talos and Container-Optimized OS have xt_TEE, and no nft_dup.
func TestSteeredResetEndsTheConnectionWithoutNFTDup(t *testing.T) {
	s := rig.Begin(t)
	removeProxy := func() {
		s.Kill(s.Node1)
		wantExit(t, s.Exec(s.Node1, rig.Flags("--cleanup")), 0)
	}
	removeProxy()
	s.OnModuleRequest(`case $3 in nft-expr-*dup) exit 1;; esac; exec /sbin/modprobe "$@"`)
	// The kernel lets go of a deleted rule's module a moment later.
	s.Run(s.Node1.Host, `for module in nft_dup_ipv4 nft_dup_ipv6; do
		for try in $(seq 50); do [ -e /sys/module/$module ] || continue 2; rmmod $module || sleep 0.2; done; exit 1; done`)
	s.Start(s.Node1)
	defer removeProxy() // a later proxy would go on with TEE

	web := balancerOf(s, "web", s.FarB).With(policyExternalLocal)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	for _, family := range rig.Families {
		for _, from := range []*rig.Host{s.Client, s.Node1.Host} {
			flow := s.Hold(from, web.LoadBalancerIP().In(family), s.FarB)
			countsActive(s, web.ClusterIP().In(family), 1, "with "+flow.String())
			flow.Close()
			countsActive(s, web.ClusterIP().In(family), 0, "after the reset of "+flow.String())
		}
	}
	s.AnswersDatagram(s.Open(s.Node1.Host, web.ClusterIP().UDP().IPv6()), 2000)
}
