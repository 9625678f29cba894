//go:build e2e

package e2e

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// The kernel picks the source of such a server's replies, by the address that it saw as the client's (kubernetes#95565).
func TestHostNetworkUDPServerOnAllAddressesAnswersItsNode(t *testing.T) {
	const port = 8125
	s := rig.Begin(t)
	s.Run(s.Node1.Host, "ip address add 198.18.7.1/32 dev lo") // a plain masquerade would choose this one
	s.RunAtEnd(s.Node1.Host, "ip address delete 198.18.7.1/32 dev lo")
	s.Serve(s.Node1.Host, rig.Addrs{V4: netip.IPv4Unspecified()}.At(port).UDP()) // Go listens in both families
	statsd := balancerOf(s, "statsd", s.Node1.Host).With(policyExternalLocal).WithPort("statsd", corev1.ProtocolUDP, 125, port)
	s.Apply(statsd)
	waitBalancerBound(s, s.Node1, statsd)

	for _, family := range rig.Families {
		s.Ask(s.Node1.Host, statsd.ClusterIP().In(family).At(125).UDP())
		s.Ask(s.Node1.Host, statsd.LoadBalancerIP().In(family).At(125).UDP())
	}
}
