//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// beginUnseen starts a proxy on Node2 that Apply and Delete do not wait for, with a Service to keep and one to delete.
func beginUnseen(t *testing.T) (s *rig.Scenario, kept, doomed *rig.Service) {
	t.Helper()
	s = rig.Begin(t)
	kept = s.Service("kept").DualStack().WithEndpoints(rig.Ready(s.FarA))
	doomed = s.Service("doomed").WithEndpoints(rig.Ready(s.FarB))
	s.Apply(kept, doomed)
	s.Launch(s.Node2)
	s.Eventually(func() error {
		for _, addr := range []netip.Addr{kept.ClusterIP().Addrs.V4, kept.ClusterIP().Addrs.V6, doomed.ClusterIP().Addrs.V4} {
			if !strings.Contains(s.Run(s.Node2.Host, "ip -oneline address"), " "+addr.String()+"/") {
				return fmt.Errorf("%s is not bound", addr)
			}
		}
		return nil
	})
	return s, kept, doomed
}

// blackHole silently drops the packets between Node2 and the API server whose port on Node2 is one of ports.
func blackHole(s *rig.Scenario, ports string) {
	addNeighbourTable(s, s.Node2, `
		chain in { type filter hook input priority 0; ip saddr %s tcp dport { %s } drop; }
		chain out { type filter hook output priority 0; ip daddr %[1]s tcp sport { %[2]s } drop; }`,
		controlplane.APIServer.Addr(), ports)
}

// waitDeletionApplied allows for the time to notice a dead connection, or for the client's longest backoff.
func waitDeletionApplied(s *rig.Scenario, svc *rig.Service) {
	s.EventuallyAfter(time.Minute, func() error {
		if bindsAddress(s, s.Node2, svc.ClusterIP().Addrs.V4) {
			time.Sleep(time.Second) // a process every 20 ms would starve the proxy
			return fmt.Errorf("%s is still bound", svc.ClusterIP())
		}
		return nil
	})
	s.WaitReady(s.Node2)
}

func TestFaultAPIServerRestartsAfterAMissedDeletion(t *testing.T) {
	s, kept, doomed := beginUnseen(t)
	flow := s.Hold(s.FarClient, kept.ClusterIP(), s.FarA)
	blackHole(s, "1-65535")
	s.Delete(doomed.Objects()...)
	s.Stop(s.Node1) // its backoff would delay the next scenario

	s.AlwaysAnswered([]*rig.Host{s.FarClient}, kept.ClusterIP(), func() {
		s.WithoutAPIServer(func() {
			// The dead server's kernel goes on retransmitting the deletion, so the connection must be gone when the black hole is lifted.
			s.Run(s.Node2.Host, "ss --kill --tcp dst %s; nft flush table inet neighbour", controlplane.APIServer)
			s.Reaches(s.FarClient, doomed.ClusterIP(), s.FarB)
		})
	})
	s.AlwaysAnswered([]*rig.Host{s.FarClient}, kept.ClusterIP(), func() { waitDeletionApplied(s, doomed) })

	s.StaysOn(s.FarA, flow)
	if traces := s.Traces(s.Node2, doomed); len(traces) > 0 {
		t.Errorf("the deleted Service has left %q", traces)
	}
}

func TestFaultDeadAPIConnectionIsReplaced(t *testing.T) {
	rig.Slow(t)
	s, kept, doomed := beginUnseen(t)
	flow := s.Hold(s.FarClient, kept.ClusterIP(), s.FarA)
	var ports []string
	sockets := s.Run(s.Node2.Host, "ss -Htn state established dst %s", controlplane.APIServer)
	for _, match := range regexp.MustCompile(regexp.QuoteMeta(s.Node2.Addrs.V4.String())+`:(\d+)`).FindAllStringSubmatch(sockets, -1) {
		ports = append(ports, match[1])
	}
	if len(ports) == 0 {
		t.Fatalf("the proxy has no connection to the API server:\n%s", sockets)
	}
	blackHole(s, strings.Join(ports, ", "))

	s.Delete(doomed.Objects()...)
	s.Reaches(s.FarClient, doomed.ClusterIP(), s.FarB)

	waitDeletionApplied(s, doomed)
	s.StaysOn(s.FarA, flow)
}

func TestFaultNodeIsReaddressedAndDeleted(t *testing.T) {
	s := rig.BeginBare(t)
	s.Start(s.Node2)
	web := balancerOf(s, "web", s.FarA).With(policyExternalLocal)
	s.Apply(web)
	flow := s.Hold(s.FarClient, web.ClusterIP(), s.FarA)
	moved := s.Node2.Object()
	moved.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.77"}}

	for _, change := range []func(){
		func() { s.ApplyObjects(moved) },
		func() { s.Delete(moved) },
		func() { s.ApplyObjects(s.Node2.Object()) },
	} {
		s.AlwaysAnswered([]*rig.Host{s.FarClient}, web.ClusterIP(), change)
		s.StaysOn(s.FarA, flow)
		s.Expect(rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.FarA).As(s.Outside))
	}
}

// countRealServers counts Node2's real servers in the /16 of a crowd's generation.
func countRealServers(t *testing.T, s *rig.Scenario, generation byte) int {
	t.Helper()
	var table []byte
	if err := s.Node2.Do(func() (err error) { table, err = os.ReadFile("/proc/thread-self/net/ip_vs"); return err }); err != nil {
		t.Fatal(err)
	}
	return strings.Count(string(table), fmt.Sprintf("-> 0A%02X", generation))
}

func TestFaultKilledInMidSync(t *testing.T) {
	rig.Slow(t)
	const services, endpoints, first, second = 100, 20, 250, 251
	s := rig.BeginBare(t)
	dir := t.TempDir()
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.FarA))
	s.WriteFile(dir, "web.yaml", s.YAML(web.Objects()...))
	s.Start(s.Node2, rig.Manifests(dir))
	flow := s.Hold(s.FarClient, web.ClusterIP(), s.FarA)
	var crowd []*rig.Service
	for i := range services {
		crowd = append(crowd, s.Service(fmt.Sprint("crowd-", i)))
	}
	var want []string
	write := func(generation byte) {
		var objects []rig.Object
		want = nil
		for i, svc := range crowd {
			addrs := madeUpAddresses(generation, i*endpoints, endpoints)
			objects = append(objects, svc.Object(), sliceOf(svc, svc.Object().Name, addrs))
			want = append(want, realServerLines(svc, addrs)...)
		}
		writeList(t, s, dir, "crowd.json", objects)
	}
	killAfter := func(generation byte, count int) {
		s.KillWhen(s.Node2, func() error {
			if got := countRealServers(t, s, generation); got < count {
				return fmt.Errorf("%d real servers, want %d", got, count)
			}
			return nil
		})
		if got := countRealServers(t, s, generation); got >= len(want) {
			t.Fatalf("all %d real servers were written by the time of the kill, so it did not come in mid-sync", got)
		}
	}
	during := func(change func()) { s.AlwaysAnswered([]*rig.Host{s.FarClient}, web.ClusterIP(), change) }
	converge := func() {
		s.Start(s.Node2, rig.Manifests(dir))
		wantRealServers(s, want)
		state := s.KernelState(s.Node2)
		for _, svc := range crowd {
			if ip := svc.ClusterIP().Addrs.V4.String(); !strings.Contains(state, " "+ip+"/32 ") || strings.Count(state, "add KUBE-CLUSTER-IP "+ip+",") != len(rig.Protocols) {
				t.Fatalf("%s lacks its address or a set entry", ip)
			}
		}
	}

	s.Kill(s.Node2)
	write(first)
	for _, count := range []int{1, len(want) / 3} {
		during(func() { s.Launch(s.Node2, rig.Manifests(dir)); killAfter(first, count) })
	}
	during(converge)
	during(func() { write(second); killAfter(second, 1) })
	during(converge)
	s.StaysOn(s.FarA, flow)
}

func TestFaultIdleClientsDoNotStarveAHealthCheck(t *testing.T) {
	const idlers = 300
	s := rig.Begin(t)
	address := s.Node1.Addrs.At(healthzPort).AddrPort().String()
	send := func(text string) net.Conn {
		var conn net.Conn
		if err := s.Outside.Do(func() (err error) { conn, err = net.DialTimeout("tcp", address, 30*time.Second); return err }); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		if _, err := io.WriteString(conn, text); err != nil {
			t.Fatal(err)
		}
		return conn
	}
	var last net.Conn
	for i := range idlers {
		last = send([]string{"", "GET /healthz HTTP/1.0\r\n"}[i%2])
	}

	s.Responds(s.Outside, s.Node1.Addrs.At(healthzPort), "/healthz", http.StatusOK)

	// The check did not merely outwait the idlers if one of them is still served.
	_ = last.SetDeadline(time.Now().Add(30 * time.Second)) // fails only once closed
	if _, err := io.WriteString(last, "\r\n"); err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(last); !strings.HasPrefix(string(answer), "HTTP/1.0 200") {
		t.Errorf("the check was answered only after the idle clients had timed out: the last got %q, %v", answer, err)
	}
}
