//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// closedPort is a target port on which no backend listens.
const closedPort = 8099

func withClosedPort(svc *rig.Service) *rig.Service {
	return svc.WithPort("closed", corev1.ProtocolTCP, 99, closedPort)
}

// rejectedOf returns the labels of a Service's series for one reason.
func rejectedOf(name, reason string) string {
	return fmt.Sprintf(`ipvs_proxy_rejected_packets_total{name=%q,reason=%q,service_namespace="default"}`, name, reason)
}

// awaitRejected waits until the scenario's Services have exactly these series at Node1.
func awaitRejected(s *rig.Scenario, want map[string]float64) {
	s.Eventually(func() error {
		got := s.Series(s.Node1, "ipvs_proxy_rejected_packets_total")
		maps.DeleteFunc(got, func(series string, _ float64) bool {
			return strings.Contains(series, `{name=""`) || strings.Contains(series, `{name="canary"`) // the rig polls its canary's next port
		})
		if !maps.Equal(got, want) {
			return fmt.Errorf("the series are %v, want %v", got, want)
		}
		return nil
	})
}

type listedRejection struct {
	Client       netip.Addr
	ClientPod    string
	Frontend     netip.AddrPort
	Name, Reason string
	Packets      int
}

func listRejections(t *testing.T, s *rig.Scenario, args ...string) []listedRejection {
	t.Helper()
	exit := dump(s, s.Node1, append(args, "--rejected", "-o", "json")...)
	var document struct{ Rejections []listedRejection }
	if err := json.Unmarshal([]byte(exit.Output), &document); err != nil || exit.Status != 0 {
		t.Fatalf("exit status %d, %v:\n%s", exit.Status, err, exit.Output)
	}
	return document.Rejections
}

func TestRejectionsAreCountedAndTraced(t *testing.T) {
	s := rig.Begin(t)
	empty := balancerOf(s, "empty")
	local := balancerOf(s, "local", s.FarA).With(policyExternalLocal)
	guarded := balancerOf(s, "guarded", s.FarA).With(admittingHosts(s.Client))
	closed := withClosedPort(balancerOf(s, "closed", s.FarA))
	onHost := withClosedPort(balancerOf(s, "on-host", s.Node1.Host))
	steered := withClosedPort(balancerOf(s, "steered", s.FarA)).With(policyExternalLocal)
	well := balancerOf(s, "well", s.PodA)
	s.Apply(empty, local, guarded, closed, onHost, steered, well)
	waitBalancerBound(s, s.Node1, well)

	cases := []struct {
		name, reason string
		from         *rig.Host
		to           rig.Target
		dropped      bool
	}{
		{"empty", "no_endpoint", s.Client, empty.ClusterIP(), false},
		{"empty", "no_endpoint", s.Outside, empty.NodePort(s.Node1).UDP(), false},
		{"local", "no_local_endpoint", s.Outside, local.LoadBalancerIP().UDP(), true},
		{"guarded", "source_range", s.Outside, guarded.LoadBalancerIP().UDP(), true},
		{"closed", "refused_by_endpoint", s.Client, closed.ClusterIP().At(99), false},
		{"closed", "refused_by_endpoint", s.Outside, closed.LoadBalancerIP().At(99), false},
		{"on-host", "refused_by_endpoint", s.Client, onHost.ClusterIP().At(99), false},
		{"on-host", "refused_by_endpoint", s.Node1.Host, onHost.ClusterIP().At(99), false},
		{"steered", "refused_by_endpoint", s.Client, steered.LoadBalancerIP().At(99), false},
		{"well", "undeclared_port", s.PodA, well.ClusterIP().At(81), false},
	}
	want := map[string]float64{}
	for _, c := range cases {
		for _, target := range c.to.BothFamilies() {
			if c.dropped {
				s.Dropped(c.from, target)
			} else {
				s.Refused(c.from, target) // so an endpoint's reset has arrived unharmed
			}
			want[rejectedOf(c.name, c.reason)]++
		}
	}
	// Neither a connection that succeeds nor a reset that is no Service's is a rejection.
	s.Reaches(s.Client, well.ClusterIP(), s.PodA)
	s.Reaches(s.Client, guarded.LoadBalancerIP(), s.FarA)
	s.Refused(s.Client, s.FarA.Addrs.At(closedPort))
	// A scanner's stray segment is refused, but says nothing about the Service.
	s.ForgeSegments(s.Outside, 4000, well.LoadBalancerIP(), rig.ACK)

	awaitRejected(s, want)
	s.Logs(s.Node1, `packets are rejected.*default/guarded.*source_range`)

	listed := listRejections(t, s)
	for _, c := range cases {
		for _, target := range c.to.BothFamilies() {
			if !slices.ContainsFunc(listed, func(r listedRejection) bool {
				isClient := c.from.Addrs.Has(r.Client) || c.from == s.Node1.Host && r.Client == r.Frontend.Addr()
				return isClient && r.Name == c.name && r.Reason == c.reason && r.Frontend == target.AddrPort() && r.Packets == 1
			}) {
				t.Errorf("%s to %s is not listed as %s in %v", c.from, target, c.reason, listed)
			}
		}
	}
	if !slices.ContainsFunc(listed, func(r listedRejection) bool { return r.Name == "well" && r.Reason == "invalid_segment" }) {
		t.Errorf("the stray segment is not listed in %v", listed)
	}
	// Only the slices of "well" know the client's pod.
	wantExit(t, dump(s, s.Node1, "default/well", "--rejected"), 0, `default/`+s.PodA.Name+` .*TCP \S+:81 +default/well +undeclared_port +1 `)

	s.Delete(empty.Objects()...)
	delete(want, rejectedOf("empty", "no_endpoint"))
	awaitRejected(s, want)
}

func TestAFloodOfRejectionsHidesNoOtherService(t *testing.T) {
	s := rig.Begin(t)
	flooded := balancerOf(s, "flooded", s.FarA).With(admittingHosts(s.Client))
	other := balancerOf(s, "other")
	s.Apply(flooded, other)
	waitBalancerBound(s, s.Node1, other)

	const forged = 3000
	s.ForgeSources(s.Outside, netip.MustParseAddr("198.18.0.0"), forged, flooded.LoadBalancerIP().UDP())
	const repeats = 400 // more than the kernel renews in a burst
	client := netip.MustParseAddr("198.19.0.1")
	for range repeats {
		s.ForgeSources(s.Outside, client, 1, other.LoadBalancerIP().UDP())
	}

	want := map[string]float64{rejectedOf("flooded", "source_range"): forged, rejectedOf("other", "no_endpoint"): repeats}
	awaitRejected(s, want)
	if listed := listRejections(t, s, "default/flooded"); len(listed) < 200 || len(listed) > forged/2 {
		t.Errorf("%d of %d forged sources are listed", len(listed), forged)
	}
	if listed := listRejections(t, s, "default/other"); len(listed) != 1 || listed[0].Client != client || listed[0].Packets != repeats {
		t.Errorf("the other Service's clients are %v", listed)
	}
}
