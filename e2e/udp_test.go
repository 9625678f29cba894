//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// udpFlows opens a flow to each kind of address that a Service can have.
func udpFlows(s *rig.Scenario, svc *rig.Service) []*rig.Flow {
	return []*rig.Flow{
		s.Open(s.Client, svc.ClusterIP().UDP()),
		s.Open(s.Client, svc.ClusterIP().UDP().IPv6()),
		s.Open(s.Outside, svc.NodePort(s.Node1).UDP()),
		s.Open(s.Outside, svc.ExternalIP().UDP().IPv6()),
		s.Open(s.Outside, svc.LoadBalancerIP().UDP()),
	}
}

func dnsService(s *rig.Scenario) *rig.Service {
	return s.Service("dns").DualStack().AsLoadBalancer().WithExternalIP()
}

func wantTracked(t *testing.T, s *rig.Scenario, flows ...*rig.Flow) {
	t.Helper()
	for _, flow := range flows {
		if !s.Tracked(s.Node1, flow) {
			t.Fatalf("%s has no conntrack entry", flow)
		}
	}
}

func waitUntracked(s *rig.Scenario, flows ...*rig.Flow) {
	for _, flow := range flows {
		s.Eventually(func() error {
			if s.Tracked(s.Node1, flow) {
				return fmt.Errorf("%s still has its conntrack entry", flow)
			}
			return nil
		})
	}
}

// beginUDP makes conntrack entries outlast the scenario, so that one which is
// gone was removed by the proxy.
func beginUDP(t *testing.T) *rig.Scenario {
	t.Helper()
	s := rig.Begin(t)
	s.SetSysctl(s.Node1.Host, "net.netfilter.nf_conntrack_udp_timeout", "600")
	s.SetSysctl(s.Node1.Host, "net.netfilter.nf_conntrack_udp_timeout_stream", "600")
	return s
}

func TestUDPSentTooEarlyIsNotBlackHoled(t *testing.T) {
	s := beginUDP(t)
	dns := dnsService(s).WithEndpoints(rig.NotReady(s.FarA))
	beforeService := udpFlows(s, dns)
	s.Unanswered(beforeService...)
	s.Apply(dns)
	beforeEndpoint := udpFlows(s, dns)
	s.Unanswered(beforeEndpoint...)

	// On another node, so that only a masqueraded flow gets its reply.
	s.SetEndpoints(dns, rig.Ready(s.FarA))

	s.MovesTo(s.FarA, append(beforeService, beforeEndpoint...)...)
}

func TestUDPMovesOffARemovedEndpoint(t *testing.T) {
	s := beginUDP(t)
	dns := dnsService(s).WithEndpoints(rig.Ready(s.PodA))
	s.Apply(dns)
	flows := udpFlows(s, dns)
	tcp := s.Hold(s.Client, dns.ClusterIP(), s.PodA)
	s.StaysOn(s.PodA, flows...)
	wantTracked(t, s, flows...)

	s.SetEndpoints(dns, rig.Ready(s.FarA))

	waitUntracked(s, flows...)
	wantTracked(t, s, tcp)
	s.MovesTo(s.FarA, flows...)
}

func TestUDPStaysOnAServingTerminatingEndpoint(t *testing.T) {
	s := beginUDP(t)
	quic := dnsService(s).WithEndpoints(rig.Ready(s.FarA))
	s.Apply(quic)
	flows := udpFlows(s, quic)
	s.StaysOn(s.FarA, flows...)
	// Removing this flow's endpoint proves that a cleanup has run.
	s.SetEndpoints(quic, rig.Terminating(s.FarA), rig.Ready(s.PodA))
	witness := s.Hold(s.Client, quic.ClusterIP().UDP(), s.PodA)

	s.SetEndpoints(quic, rig.Terminating(s.FarA), rig.Ready(s.PodB))

	waitUntracked(s, witness)
	wantTracked(t, s, flows...)
	s.StaysOn(s.FarA, flows...)
}

func TestUDPEntriesGoWithTheirService(t *testing.T) {
	s := beginUDP(t)
	dns := dnsService(s).WithEndpoints(rig.Ready(s.PodA))
	s.Apply(dns)
	flows := udpFlows(s, dns)
	s.StaysOn(s.PodA, flows...)
	wantTracked(t, s, flows...)

	s.Delete(dns.Object())

	waitUntracked(s, flows...)
}

func TestUDPEntriesAreCleanedAtStart(t *testing.T) {
	s := beginUDP(t)
	s.Stop(s.Node1)
	dns := dnsService(s).WithEndpoints(rig.Ready(s.FarA))
	flow := s.Open(s.Outside, dns.NodePort(s.Node1).UDP())
	s.Unanswered(flow)
	wantTracked(t, s, flow)
	s.Apply(dns)

	s.Start(s.Node1)

	waitUntracked(s, flow)
	s.StaysOn(s.FarA, flow)
}

// IPVS remembers a flow for longer than conntrack does.
func TestUDPLeavesAnotherNodeWhenThePolicyTurnsLocal(t *testing.T) {
	s := rig.Begin(t)
	dns := dnsService(s).WithEndpoints(rig.Ready(s.FarA))
	s.Apply(dns)
	flow := s.Hold(s.Outside, dns.NodePort(s.Node1).UDP(), s.FarA)

	s.Apply(dns.WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.PodA)).With(policyExternalLocal))

	s.MovesTo(s.PodA, flow)
}
