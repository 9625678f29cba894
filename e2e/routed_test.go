//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// pinNeighbours gives both ends of a pod's link to Node1 lasting neighbour entries.
// A node that routes all of a pod's packets away does not answer its ARP or neighbour solicitations.
func pinNeighbours(s *rig.Scenario, pod *rig.Host, device string) {
	nodeMAC := strings.Fields(s.Run(s.Node1.Host, "ip -brief link show %s", device))[2]
	podMAC := strings.Fields(s.Run(pod, "ip -brief link show eth0"))[2]
	const pin = "for addr in %s %s; do ip neighbour replace $addr dev %s lladdr %s; done"
	const unpin = "ip neighbour flush dev %s nud permanent"
	s.Run(s.Node1.Host, pin, pod.Addrs.V4, pod.Addrs.V6, device, podMAC)
	s.RunAtEnd(s.Node1.Host, unpin, device)
	s.Run(pod, pin, "10.244.1.1", "fd00:244:1::1", "eth0", nodeMAC)
	s.RunAtEnd(pod, unpin, "eth0")
}

const routedDevice = "veth-podB"

// routeBeforeLocalTable has Node1 route all packets of PodB to Node2, and waits until PodB reaches the Service even so.
func routeBeforeLocalTable(s *rig.Scenario, web *rig.Service) {
	pinNeighbours(s, s.PodB, routedDevice)
	for _, family := range rig.Families {
		ip := "ip -" + strings.TrimPrefix(string(family), "IPv")
		s.RunAtEnd(s.Node1.Host, `%s -batch - <<-END
			rule add pref 0 lookup local
			rule delete pref 10
			rule delete pref 20
			rule delete pref 30
			route flush table 101
			END`, ip)
		// The last rule stops the replies, if IPVS routes them again as the node's own.
		s.Run(s.Node1.Host, `%s -batch - <<-END
			route add default via %s table 101
			rule add pref 20 lookup local
			rule delete pref 0
			rule add pref 10 iif %s lookup 101
			rule add pref 30 iif lo from %s to %s prohibit
			END`, ip, s.Node2.Addrs.In(family), routedDevice, web.ClusterIP().Addrs.In(family), s.PodB.Addrs.In(family))
	}
	// IPVS would send the requests through the output hook, by the node's own routes and around the security group.
	addNeighbourTable(s, s.Node1, `chain own-routes { type filter hook output priority 0; ip saddr %s drop; ip6 saddr %s drop; }`,
		s.PodB.Addrs.V4, s.PodB.Addrs.V6)
	for _, target := range web.ClusterIP().BothFamilies() {
		s.Eventually(func() error {
			if !s.Try(s.PodB, target) {
				return fmt.Errorf("no answer from %s", target)
			}
			return nil
		})
	}
}

// Amazon's VPC CNI routes a pod with a security group by a table of its own, ahead of the table of
// local addresses, and the main table has no route to it (amazon-vpc-cni-k8s#2982).
func TestPodRoutedBeforeTheLocalTableReachesServices(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA, s.FarB).With(policyExternalLocal)
	empty := balancerOf(s, "empty")
	other := balancerOf(s, "other", s.FarA) // routeBeforeLocalTable stops all that the node sends from web's address, a refusal too
	s.Apply(web, empty, other)
	waitBalancerBound(s, s.Node1, web)
	routeBeforeLocalTable(s, web)

	s.Expect(
		rig.From(s.PodB, web.ClusterIP()).Reaches(s.FarA, s.FarB).As(s.PodB),
		rig.From(s.PodB, web.LoadBalancerIP()).Reaches(s.FarA, s.FarB).As(s.PodB),
		rig.From(s.PodB, empty.ClusterIP()).Refused(),
		rig.From(s.PodB, other.ClusterIP().At(81)).Refused())
	if rules := s.Run(s.Node1.Host, "nft list ruleset"); !strings.Contains(rules, "chain routed-forward") {
		t.Errorf("nft does not list the rules for the pod:\n%s", rules)
	}
	report := s.Exec(s.Node1, rig.Subcommand("check")).Output
	if !strings.Contains(report, "IPv4 from "+routedDevice+" is routed ahead of the local table") {
		t.Errorf("check does not name %s:\n%s", routedDevice, report)
	}
}

func TestPodRoutedBeforeTheLocalTableReachesRangesAndShares(t *testing.T) {
	s := rig.Begin(t)
	media := withRanges(balancerOf(s, "media", s.FarA, s.FarB), "9000-9999").With(policyExternalLocal)
	split := withShare(balancerOf(s, "split", s.FarA, s.FarB), s.FarA)
	call := withRanges(balancerOf(s, "call", s.FarA), "9000-9999").WithAffinity(time.Minute)
	db := balancerOf(s, "db", s.FarA).Annotated("offload", "true")
	s.Apply(media, split, db, call)
	waitBalancerBound(s, s.Node1, call)
	routeBeforeLocalTable(s, media)

	s.Expect(
		rig.From(s.PodB, media.ClusterIP().At(inRange)).Reaches(s.FarA, s.FarB).As(s.PodB),
		rig.From(s.PodB, media.LoadBalancerIP().At(inRange)).Reaches(s.FarA, s.FarB).As(s.PodB),
		rig.From(s.PodB, split.ClusterIP()).Reaches(s.FarA, s.FarB).As(s.PodB),
		rig.From(s.PodB, db.ClusterIP()).Reaches(s.FarA).As(s.PodB),
		rig.From(s.PodB, call.ClusterIP()).Reaches(s.FarA).As(s.PodB),
		rig.From(s.PodB, call.ClusterIP().At(inRange)).Reaches(s.FarA).As(s.PodB))
}
