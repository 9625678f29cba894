//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const (
	ejectedNow  = "ipvs_proxy_ejected_endpoints"
	ejectedEver = "ipvs_proxy_ejections_total"
	probesSent  = "ipvs_proxy_outlier_probes_total"
)

func detecting(svc *rig.Service) *rig.Service { return svc.Annotated("outlier-detection", "true") }

// dropOn has a node drop the packets that match one of the rules, until heal is called.
func dropOn(s *rig.Scenario, node *rig.Node, matches ...string) (heal func()) {
	addNeighbourTable(s, node, "chain silence { type filter hook prerouting priority -300; %s drop; }", strings.Join(matches, " drop; "))
	return func() { s.Run(node.Host, "nft delete table inet neighbour") }
}

func packetsTo(pods ...*rig.Host) (matches []string) {
	for _, pod := range pods {
		matches = append(matches, fmt.Sprint("ip daddr ", pod.Addrs.V4), fmt.Sprint("ip6 daddr ", pod.Addrs.V6))
	}
	return matches
}

// untilMetric repeats traffic until a metric of Node1's passes a test.
func untilMetric(s *rig.Scenario, name string, passes func(float64) bool, traffic func()) {
	s.Eventually(func() error {
		traffic()
		if got := s.Metric(s.Node1, name); !passes(got) {
			return fmt.Errorf("%s is %v", name, got)
		}
		return nil
	})
}

func is(want float64) func(float64) bool { return func(got float64) bool { return got == want } }

// ejectsNothing repeats traffic while the proxy makes several checks.
func ejectsNothing(t *testing.T, s *rig.Scenario, probes float64, traffic func()) {
	t.Helper()
	before := s.Metric(s.Node1, ejectedEver)
	enough := s.Metric(s.Node1, probesSent) + probes
	untilMetric(s, probesSent, func(got float64) bool { return got >= enough }, traffic)
	if after := s.Metric(s.Node1, ejectedEver); after != before {
		t.Errorf("%v endpoints were ejected", after-before)
	}
}

func TestSilentEndpointIsEjectedFromEveryFrontendAndReturns(t *testing.T) {
	s := rig.Begin(t)
	web := detecting(balancerOf(s, "web", s.FarB))
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	held := s.Hold(s.Client, web.ClusterIP(), s.FarB)
	datagrams := s.Hold(s.Outside, web.NodePort(s.Node1).UDP(), s.FarB)
	s.SetEndpoints(web, rig.Ready(s.FarA), rig.Ready(s.FarB))

	heal := dropOn(s, s.Node2, packetsTo(s.FarB)...)
	// A connection that goes to FarB first is late, and does not fail.
	s.Reaches(s.Client, web.ClusterIP(), s.FarA)
	s.Reaches(s.Outside, web.LoadBalancerIP().IPv6(), s.FarA)
	s.MovesTo(s.FarA, datagrams)
	expectAllClientsReach(s, s.FarA, append(externalTargets(s, web), web.ClusterIP())...)
	heal()

	s.StaysOn(s.FarB, held)
	s.GetsWeights(s.Node1, web.ClusterIP().UDP(), rig.Weights{s.FarA: 1, s.FarB: 1})
	untilMetric(s, ejectedNow, is(0), func() {})
	s.Reaches(s.Client, web.ClusterIP().IPv6(), s.FarA, s.FarB)

	labels := fmt.Sprintf("{name=%q,service_namespace=%q", web.Object().Name, web.Object().Namespace)
	namesWeb := func() bool {
		return strings.Contains(string(s.Responds(s.Node1.Host, rig.Loopback.At(rig.MetricsPort), "/metrics", http.StatusOK)), ejectedEver+labels)
	}
	if !namesWeb() {
		t.Errorf("%s does not name the Service", ejectedEver)
	}

	s.Delete(web.Objects()...)
	s.Eventually(func() error {
		if namesWeb() {
			return fmt.Errorf("%s still names the deleted Service", ejectedEver)
		}
		if rules := s.Run(s.Node1.Host, "nft list ruleset"); strings.Contains(rules, "answer") {
			return fmt.Errorf("with no Service that asks, the rules are\n%s", rules)
		}
		return nil
	})
}

func TestEjectionMovesSteeredAndStickyClients(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	steered := detecting(balancerOf(s, "steered", s.FarB)).With(policyExternalLocal)
	sticky := detecting(s.Service("sticky").IPv6Only()).WithAffinity(time.Hour).WithEndpoints(rig.Ready(s.FarB))
	s.Apply(steered, sticky)
	waitBalancerBound(s, s.Node1, steered)
	datagrams := s.Hold(s.Client, steered.LoadBalancerIP().UDP(), s.FarB)
	s.Reaches(s.Client, sticky.ClusterIP(), s.FarB)
	for _, svc := range []*rig.Service{steered, sticky} {
		s.SetEndpoints(svc, rig.Ready(s.FarA), rig.Ready(s.FarB))
	}

	dropOn(s, s.Node2, packetsTo(s.FarB)...)
	s.Reaches(s.Client, steered.LoadBalancerIP(), s.FarA)
	s.MovesTo(s.FarA, datagrams)
	s.Reaches(s.Client, sticky.ClusterIP(), s.FarA)
	s.Dropped(s.Outside, steered.LoadBalancerIP()) // Local, as before

	wantExit(t, dump(s, s.Node1, "default/sticky"), 0, `In default/sticky, farB \(\S+ on node2\) is ejected: it left connections unanswered`)
	wantExit(t, dump(s, s.Node1, "default/sticky", "--explain"), 0, "Outlier detection is on", `farB .* gets none: it is ejected`)
	wantExit(t, dump(s, s.Node1, "--diff"), 0, "in step")

	s.Kill(s.Node1)
	s.Start(s.Node1)
	s.HasWeights(s.Node1, sticky.ClusterIP(), rig.Weights{s.FarA: 1, s.FarB: 1})
	if tables := s.Run(s.Node1.Host, "nft list tables"); strings.Contains(tables, "suspects") {
		t.Errorf("the killed proxy's table is still there:\n%s", tables)
	}
}

func TestUDPAloneIsEjectedOnlyWithItsNode(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	syslog := detecting(s.Service("syslog"))
	slice := syslog.Slice("syslog-udp", corev1.IPv4Protocol, rig.Ready(s.PodA), rig.Ready(s.FarB))
	slice.Ports = slices.DeleteFunc(slice.Ports, func(port discoveryv1.EndpointPort) bool { return *port.Protocol != corev1.ProtocolUDP })
	s.ApplyObjects(syslog.Object(), slice)
	send := func() { s.Try(s.Client, syslog.ClusterIP().UDP()) }

	heal := dropOn(s, s.Node2, packetsTo(s.FarB)...) // as a receiver that never replies
	ejectsNothing(t, s, 2, send)
	heal()

	heal = dropOn(s, s.Node2, "iif eth0")
	untilMetric(s, ejectedNow, is(1), send)
	s.Reaches(s.Client, syslog.ClusterIP().UDP(), s.PodA)
	heal()
	untilMetric(s, ejectedNow, is(0), func() {})
}

// The policy denies the node's probes too, and only on one endpoint, so the held connection is all the proof there is.
func TestDeniedClientEjectsNothing(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := detecting(s.Service("web").DualStack()).WithEndpoints(rig.Ready(s.FarB))
	s.Apply(web)
	load := s.NewLoad()
	for _, target := range web.ClusterIP().BothFamilies() {
		load.Hold(s.PodA, target)
	}
	load.Turns(0)
	s.SetEndpoints(web, rig.Ready(s.FarA), rig.Ready(s.FarB))
	dropOn(s, s.Node2, fmt.Sprint("ip daddr ", s.FarB.Addrs.V4, " ip saddr != ", s.PodA.Addrs.V4), fmt.Sprint("ip6 daddr ", s.FarB.Addrs.V6, " ip6 saddr != ", s.PodA.Addrs.V6))
	ejectsNothing(t, s, 14, func() {
		for _, target := range web.ClusterIP().BothFamilies() {
			s.Try(s.Client, target)
		}
	})
}

func TestRefusalIsAnAnswerAndEndsAnEjectionThroughSlowStart(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := detecting(s.Service("web")).Annotated("slow-start", "1h").WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.FarB))
	s.ApplyObjects(web.Objects()[1:]...) // the slices first, so that both endpoints start warm
	s.Apply(web)
	heal := dropOn(s, s.Node2, packetsTo(s.FarB)...)
	untilMetric(s, ejectedNow, is(1), func() { s.Try(s.Client, web.ClusterIP()) })

	s.Run(s.FarB, "nft 'add table ip closed; add chain ip closed in { type filter hook input priority 0; }; add rule ip closed in ip protocol tcp reject with tcp reset'")
	s.RunAtEnd(s.FarB, "nft delete table ip closed")
	heal()
	s.GetsWeights(s.Node1, web.ClusterIP(), rig.Weights{s.FarA: 100, s.FarB: 10})
}

func TestNodeThatIsCutOffEjectsNothing(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	var services []*rig.Service
	for _, name := range []string{"web", "api"} {
		services = append(services, detecting(s.Service(name)).WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA), rig.Ready(s.FarB)))
	}
	s.Apply(services...)
	dropOn(s, s.Node2, "iif eth0")
	traffic := func() { s.Try(s.Client, services[0].ClusterIP()) }
	ejectsNothing(t, s, 16, traffic)
	untilMetric(s, "ipvs_proxy_outlier_detection_suspended", is(1), traffic)
	s.Logs(s.Node1, "Most endpoints of several Services do not answer")
}

func TestDeadEndpointsConnectionsAreResetDuringAnAPIOutage(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := detecting(balancerOf(s, "web", s.FarB)).With(policyExternalLocal)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	held := []*rig.Flow{s.Hold(s.Client, web.ClusterIP(), s.FarB), s.Hold(s.Client, web.LoadBalancerIP(), s.FarB)}
	s.SetEndpoints(web, rig.Ready(s.FarA), rig.Ready(s.FarB))
	s.WithoutAPIServer(func() {
		heal := dropOn(s, s.Node2, packetsTo(s.FarB)...)
		s.Reaches(s.Client, web.ClusterIP(), s.FarA)
		s.GetsWeights(s.Node1, web.ClusterIP(), rig.Weights{s.FarA: 1})
		s.Eventually(func() error {
			if s.Tracked(s.Node1, held[1]) {
				return errors.New("the steered connection is still tracked")
			}
			return nil
		})
		s.IsReset(held...)
		heal()
		s.GetsWeights(s.Node1, web.ClusterIP(), rig.Weights{s.FarA: 1, s.FarB: 1})
	})
	s.Sync()
}

func TestLocalEndpointIsEjectedUnlessItIsTheLast(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t, rig.Flags("--outlier-detection"))
	web := balancerOf(s, "last", s.PodA, s.FarA).With(policyExternalLocal)
	exempt := s.Service("exempt").Annotated("outlier-detection", "false").WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web, exempt)
	waitBalancerBound(s, s.Node1, web)
	addNeighbourTable(s, s.Node1, "chain silence { type filter hook postrouting priority 300; ip daddr %s tcp dport %d drop; }", s.PodA.Addrs.V4, rig.BackendPort)

	s.Reaches(s.Node1.Host, web.ClusterIP(), s.FarA)
	s.HasWeights(s.Node1, web.LoadBalancerIP(), rig.Weights{s.PodA: 1})
	s.HasWeights(s.Node1, exempt.ClusterIP(), rig.Weights{s.PodA: 1, s.FarA: 1})
	s.EventuallyAfter(time.Minute, func() error {
		if events := s.Events(web); len(events) != 1 || events[0].Reason != "EndpointEjected" || !strings.Contains(events[0].Message, "On node node1: pod podA") {
			return fmt.Errorf("the Events are %v", events)
		}
		return nil
	})
}

func TestExplainSaysWhyASuspectIsNotEjected(t *testing.T) {
	s := rig.Begin(t)
	web := detecting(s.Service("web")).WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.FarB))
	s.Apply(web)
	dropOn(s, s.Node2, packetsTo(s.FarA, s.FarB)...)
	s.Eventually(func() error {
		s.Try(s.Client, web.ClusterIP())
		if out := dump(s, s.Node1, "default/web", "--explain").Output; !strings.Contains(out, "It is not ejected, because no other endpoint answers") {
			return fmt.Errorf("--explain says\n%s", out)
		}
		return nil
	})
}

// The engine denies the node at both pods, and lets the client through to both. One of them is dead.
func TestPolicyEnginesRejectionIsNotThePodsAnswer(t *testing.T) {
	rig.Slow(t)
	for name, test := range map[string]struct {
		reject string
		ipv6   bool
	}{
		"ICMP":   {"reject", false},
		"ICMPv6": {"reject with icmpx type admin-prohibited", true},
		"reset":  {"reject with tcp reset", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Begin(t)
			web := detecting(s.Service("web").DualStack()).WithEndpoints(rig.Ready(s.FarA), rig.Ready(s.FarB))
			s.Apply(web)
			target := web.ClusterIP()
			if test.ipv6 {
				target = target.IPv6()
			}
			addNeighbourTable(s, s.Node2, `chain engine { type filter hook forward priority 0
				meta l4proto tcp ip saddr %s %s; meta l4proto tcp ip6 saddr %s %[2]s; %[4]s drop; }`,
				s.Node1.Addrs.V4, test.reject, s.Node1.Addrs.V6, strings.Join(packetsTo(s.FarB), " drop; "))

			untilMetric(s, ejectedNow, is(1), func() { s.Try(s.Client, target) })
			s.Reaches(s.Client, target, s.FarA)
		})
	}
}
