//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
	"github.com/ipvs-proxy/ipvs-proxy/host"
)

const accounting = "net.netfilter.nf_conntrack_acct"

// kernelOffloads is false on the lab's Linux 5.10 and 6.1, whose releases do not show that they can end an offloaded flow.
func kernelOffloads() bool {
	return !strings.HasPrefix(host.KernelRelease(), "5.10.") && !strings.HasPrefix(host.KernelRelease(), "6.1.0-")
}

// beginOffload gives Node1 a Service with the annotation offload. Unless kernelOffloads is true,
// it checks that the proxy says so and serves the Service without offload. It then returns no Service.
func beginOffload(t *testing.T, backend func(*rig.Scenario) *rig.Host) (*rig.Scenario, *rig.Service) {
	t.Helper()
	s := rig.Begin(t)
	db := balancerOf(s, "db", backend(s)).With(policyExternalLocal).Annotated("offload", "true")
	s.Apply(db)
	waitBalancerBound(s, s.Node1, db)
	if kernelOffloads() {
		return s, db
	}
	s.Logs(s.Node1, "offload is ignored on nodes where the kernel cannot delete")
	s.Reaches(s.Client, db.ClusterIP(), backend(s))
	waitForState(s, s.Node1, "offload", false)
	return s, nil
}

func podA(s *rig.Scenario) *rig.Host { return s.PodA }

func conntrackOf(flow *rig.Flow, target rig.Target) string {
	return fmt.Sprintf("-p %s -s %s --sport %d -d %s", strings.ToLower(string(target.Protocol)), flow.Source().Addr(), flow.Source().Port(), target.AddrPort().Addr())
}

// inFlowtable reports whether conntrack lists a flow as offloaded.
func inFlowtable(s *rig.Scenario, flow *rig.Flow, target rig.Target) bool {
	return strings.Contains(s.Run(s.Node1.Host, "conntrack -L %s", conntrackOf(flow, target)), "[OFFLOAD]")
}

func exchange(s *rig.Scenario, backend *rig.Host, flow *rig.Flow) {
	for range 20 {
		s.StaysOn(backend, flow)
	}
}

// holdOffloaded opens a flow, and uses it until Node1 has offloaded it.
func holdOffloaded(s *rig.Scenario, from *rig.Host, target rig.Target, backend *rig.Host) *rig.Flow {
	flow := s.Hold(from, target, backend)
	awaitOffload(s, flow, target, backend)
	return flow
}

func awaitOffload(s *rig.Scenario, flow *rig.Flow, target rig.Target, backend *rig.Host) {
	s.Eventually(func() error {
		exchange(s, backend, flow)
		if !inFlowtable(s, flow, target) {
			return fmt.Errorf("%s is not offloaded", flow)
		}
		return nil
	})
}

// denyForwarding has a neighbour on Node1 drop the forwarded packets of TCP and UDP that match. It returns the undo.
func denyForwarding(s *rig.Scenario, match string) (allow func()) {
	addNeighbourTable(s, s.Node1, "chain deny { type filter hook forward priority 500; meta l4proto { tcp, udp } %s drop; }", match)
	return func() { s.Run(s.Node1.Host, "nft delete table inet neighbour") }
}

// skipForwardHook fails unless both directions of the flows go past the forward hook.
func skipForwardHook(s *rig.Scenario, backend *rig.Host, flows ...*rig.Flow) {
	defer denyForwarding(s, "")()
	s.StaysOn(backend, flows...)
}

func TestOffloadTakesOnlyLongFlows(t *testing.T) {
	s, db := beginOffload(t, podA)
	if db == nil {
		return
	}
	plain := balancerOf(s, "plain", s.PodA).With(policyExternalLocal)
	s.Apply(plain)
	waitBalancerBound(s, s.Node1, plain)
	short := s.Hold(s.Client, db.ClusterIP(), s.PodA)
	other := s.Hold(s.Client, plain.LoadBalancerIP(), s.PodA) // steered, so it has a DNAT too
	exchange(s, s.PodA, other)
	if inFlowtable(s, short, db.ClusterIP()) || inFlowtable(s, other, plain.LoadBalancerIP()) {
		t.Error("a short flow, or a flow of a Service without the annotation, is offloaded")
	}

	var long []*rig.Flow
	for _, target := range []rig.Target{db.ClusterIP(), db.ClusterIP().IPv6(), db.ClusterIP().UDP(), db.ClusterIP().UDP().IPv6(), db.LoadBalancerIP()} {
		long = append(long, holdOffloaded(s, s.Client, target, s.PodA))
	}
	long = append(long, holdOffloaded(s, s.PodA, db.ClusterIP(), s.PodA))
	skipForwardHook(s, s.PodA, long...)
	s.Uploads(long[0])
	s.Reaches(s.Node1.Host, db.ClusterIP(), s.PodA)
	s.Reaches(s.Outside, db.LoadBalancerIP(), s.PodA)
	s.Refused(s.Client, db.ClusterIP().At(rig.ServicePort^0x8000))

	s.Start(s.Node1)
	skipForwardHook(s, s.PodA, long...)

	s.Apply(db.Annotated("offload", "false"))
	waitForState(s, s.Node1, "offload", false)
	s.StaysOn(s.PodA, long...)
	if got := s.Sysctl(s.Node1.Host, accounting); got != "0" {
		t.Errorf("%s is left at %s", accounting, got)
	}
}

func TestOffloadReachesOtherNodesAndTheHostNetwork(t *testing.T) {
	s, db := beginOffload(t, func(s *rig.Scenario) *rig.Host { return s.FarA })
	if db == nil {
		return
	}
	far := holdOffloaded(s, s.Client, db.ClusterIP(), s.FarA)
	skipForwardHook(s, s.FarA, far)
	s.Uploads(far)

	s.SetEndpoints(db, rig.Ready(s.Node1.Host))
	for _, from := range []*rig.Host{s.Client, s.Node1.Host} {
		exchange(s, s.Node1.Host, s.Hold(from, db.ClusterIP(), s.Node1.Host))
	}
}

func TestOffloadObeysNeighbours(t *testing.T) {
	s, db := beginOffload(t, podA)
	if db == nil {
		return
	}
	target := db.ClusterIP().UDP()
	// The requests pass and make the flow long, but its replies are denied.
	oneWay := s.Hold(s.Client, target, s.PodA)
	allow := denyForwarding(s, "ct direction reply")
	s.Arrivals(oneWay, 50, s.PodA)
	if inFlowtable(s, oneWay, target) {
		t.Error("a flow whose replies are denied is offloaded")
	}
	allow()

	flow := holdOffloaded(s, s.Client, db.ClusterIP(), s.PodA)
	addNeighbourTable(s, s.Node1, "chain deny { type filter hook input priority 0; ip saddr %s ct state new drop; }", s.Client.Addrs.V4)
	s.StaysOn(s.PodA, flow)
	s.Run(s.Node1.Host, "conntrack -D %s", conntrackOf(flow, db.ClusterIP()))
	awaitFlowtableScan()
	s.Unanswered(flow)
}

// awaitFlowtableScan waits until the flowtable has dropped the flows whose conntrack entries are deleted. It looks once a second.
func awaitFlowtableScan() { time.Sleep(2 * time.Second) }

func awaitUntracked(s *rig.Scenario, flow *rig.Flow) {
	s.Eventually(func() error {
		if s.Tracked(s.Node1, flow) {
			return fmt.Errorf("conntrack still has %s", flow)
		}
		return nil
	})
	awaitFlowtableScan()
}

func TestOffloadedFlowsEndWithTheirDrain(t *testing.T) {
	rig.Slow(t)
	for _, timeout := range []string{"3s", "0s"} {
		t.Run(timeout, func(t *testing.T) {
			s, db := beginOffload(t, podA)
			if db == nil {
				return
			}
			s.Apply(db.Annotated("drain-timeout", timeout))
			stream := holdOffloaded(s, s.Client, db.ClusterIP(), s.PodA)
			datagrams := holdOffloaded(s, s.Client, db.ClusterIP().UDP(), s.PodA)
			s.SetEndpoints(db, rig.Ready(s.PodB))
			s.MovesTo(s.PodB, datagrams)
			awaitUntracked(s, stream)
			s.IsReset(stream)
		})
	}
}

func TestOffloadedFlowLeavesAnEjectedEndpoint(t *testing.T) {
	rig.Slow(t)
	s, db := beginOffload(t, func(s *rig.Scenario) *rig.Host { return s.FarB })
	if db == nil {
		return
	}
	s.Apply(detecting(db))
	datagrams := holdOffloaded(s, s.Client, db.ClusterIP().UDP(), s.FarB)
	s.SetEndpoints(db, rig.Ready(s.FarA), rig.Ready(s.FarB))
	dropOn(s, s.Node2, packetsTo(s.FarB)...)
	untilMetric(s, ejectedNow, func(got float64) bool { return got > 0 }, func() { s.Try(s.Client, db.ClusterIP()) })
	s.MovesTo(s.FarA, datagrams)
}

func TestOffloadFollowsDevicesAndIsRepaired(t *testing.T) {
	rig.Slow(t)
	s, db := beginOffload(t, podA)
	if db == nil {
		return
	}
	plugInAgain(t, s, s.Client, db.ClusterIP())
	waitForDevice(s, "later0", true)
	skipForwardHook(s, s.PodA, holdOffloaded(s, s.Client, db.ClusterIP(), s.PodA))
	s.Run(s.Node1.Host, "ip link del later0")
	waitForDevice(s, "later0", false)

	s.Run(s.Node1.Host, "nft flush ruleset")
	waitForState(s, s.Node1, "flow add", true)
	waitForState(s, s.Node1, "@offloaded", true)
	s.Sync()
	skipForwardHook(s, s.PodA, holdOffloaded(s, s.Client, db.ClusterIP(), s.PodA))

	s.Stop(s.Node1)
	wantExit(t, s.Exec(s.Node1, rig.Flags("--cleanup")), 0, "")
	waitForState(s, s.Node1, "offload", false)
	if got := s.Sysctl(s.Node1.Host, accounting); got != "0" {
		t.Errorf("%s is left at %s", accounting, got)
	}
}

// plugInAgain gives a pod of Node1 the device later0, as a CNI does for a new pod. Its IPv4 flows to the target use that device.
func plugInAgain(t *testing.T, s *rig.Scenario, pod *rig.Host, target rig.Target) {
	t.Helper()
	var namespace *os.File
	if err := pod.Do(func() (err error) { namespace, err = os.Open("/proc/thread-self/ns/net"); return err }); err != nil {
		t.Fatal(err)
	}
	defer namespace.Close()
	const gateway = "169.254.1.1"
	s.RunAtEnd(s.Node1.Host, "ip link del later0 || true")
	s.Run(s.Node1.Host, "ip link add later0 up type veth peer name eth1 netns /proc/%d/fd/%d; ip address add %s dev later0; ip route prepend %s dev later0",
		os.Getpid(), namespace.Fd(), gateway, pod.Addrs.V4)
	s.Run(pod, "ip link set eth1 up; ip address add %s dev eth1; ip route add %[2]s dev eth1; ip route add %s via %[2]s", pod.Addrs.V4, gateway, target.Addrs.V4)
}

func waitForDevice(s *rig.Scenario, name string, want bool) {
	s.Eventually(func() error {
		if listed := s.Run(s.Node1.Host, "nft list flowtables"); strings.Contains(listed, name) != want {
			return fmt.Errorf("want %s in the flowtable: %v\n%s", name, want, listed)
		}
		return nil
	})
}

// Both pods are ports of one bridge, and the endpoint's replies are bridged, not routed.
func TestOffloadOnABridge(t *testing.T) {
	rig.Slow(t)
	s, db := beginOffload(t, podA)
	if db == nil {
		return
	}
	// modprobe -r would also unload the module bridge, and with it the bridge that joins the nodes.
	s.RunAtEnd(s.Node1.Host, "ip link del pods; rmmod br_netfilter")
	s.Run(s.Node1.Host, "modprobe br_netfilter; ip link add pods up address 02:00:00:00:00:01 type bridge; ip address add %s dev pods",
		strings.Fields(s.Run(s.Node1.Host, "ip -4 -brief address show veth-client"))[2])
	for pod, peer := range map[*rig.Host]*rig.Host{s.Client: s.PodA, s.PodA: s.Client} {
		s.Run(s.Node1.Host, "ip link set veth-%s master pods; ip route prepend %s dev pods", pod.Name, pod.Addrs.V4)
		s.Run(pod, "ip route add %s dev eth0; ip neighbour flush all", peer.Addrs.V4)
		s.RunAtEnd(pod, "ip route del %s; ip neighbour flush all", peer.Addrs.V4)
	}
	waitForDevice(s, "pods", true)
	for _, backend := range []*rig.Host{s.PodA, s.FarA} {
		s.SetEndpoints(db, rig.Ready(backend))
		flow := holdOffloaded(s, s.Client, db.ClusterIP(), backend)
		s.Uploads(flow)
		skipForwardHook(s, backend, flow)
	}
}

func TestOffloadIsHandedBack(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	db := balancerOf(s, "db", s.FarA).Annotated("offload", "true")
	s.Apply(db)
	s.Start(s.Node2)
	flow := s.Hold(s.FarClient, db.ClusterIP(), s.FarA)
	exchange(s, s.FarA, flow)
	if listed := s.Run(s.Node2.Host, "conntrack -L %s", conntrackOf(flow, db.ClusterIP())); strings.Contains(listed, "[OFFLOAD]") != kernelOffloads() {
		t.Fatalf("want the flow offloaded: %v\n%s", kernelOffloads(), listed)
	}
	s.Stop(s.Node2)
	s.Start(s.Node2, rig.KubeProxy("ipvs"))
	s.StaysOn(s.FarA, flow)
	s.Reaches(s.FarClient, db.ClusterIP(), s.FarA)

	wantExit(t, s.Exec(s.Node2, rig.Subcommand("hand-back"), rig.Flags("--drain-timeout=1s")), 0, "kube-proxy now serves this node")
	waitForState(s, s.Node2, "offload", false)
	s.StaysOn(s.FarA, flow)
	s.Reaches(s.FarClient, db.ClusterIP(), s.FarA)
}
