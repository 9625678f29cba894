//go:build e2e

package e2e

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestNodeSendsIPv6DatagramsLargerThanTheMTU(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA, s.PodA)
	steered := balancerOf(s, "steered", s.FarA).With(policyExternalLocal)
	onNode := balancerOf(s, "on-node", s.Node1.Host)
	s.Apply(web, steered, onNode)
	waitBalancerBound(s, s.Node1, steered)

	for _, target := range []rig.Target{web.ClusterIP(), web.NodePort(s.Node1), steered.LoadBalancerIP(), onNode.ClusterIP()} {
		// 1,400 bytes fit the path, but not every path.
		for _, sizes := range [][]int{{2000, 1, 30000}, {1, 2000, 30000, 1}, {1400, 1400, 1400, 2000}} {
			flow := s.Open(s.Node1.Host, target.UDP().IPv6())
			for _, size := range sizes {
				s.AnswersDatagram(flow, size)
				if t.Failed() {
					t.Fatalf("the sizes were %v", sizes)
				}
			}
		}
	}

	// The Service's scheduler still picks the endpoint, once for each flow.
	flows := map[netip.Addr]int{}
	for range 6 {
		flow := s.Open(s.Node1.Host, web.ClusterIP().UDP().IPv6())
		s.AnswersDatagram(flow, 2000)
		flows[s.AskOn(flow).Backend.Addr()]++
	}
	if flows[s.FarA.Addrs.V6] != 3 || flows[s.PodA.Addrs.V6] != 3 {
		t.Errorf("round robin gives the endpoints %v of 6 flows", flows)
	}

	// Flows leave an endpoint that is gone, whichever way they began.
	s.SetEndpoints(web, rig.Ready(s.FarA))
	beganLarge := s.Open(s.Node1.Host, web.ClusterIP().UDP().IPv6())
	beganSmall := s.Hold(s.Node1.Host, web.ClusterIP().UDP().IPv6(), s.FarA)
	s.AnswersDatagram(beganLarge, 2000)
	s.AnswersDatagram(beganSmall, 2000)
	s.SetEndpoints(web, rig.Ready(s.FarB))
	s.MovesTo(s.FarB, beganLarge, beganSmall)
	s.DiscoversPath(beganLarge, 2000)
	s.DiscoversPath(beganSmall, 2000)
}
