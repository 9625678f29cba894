//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func wantNoTrace(t *testing.T, s *rig.Scenario, svc *rig.Service) {
	t.Helper()
	if traces := s.Traces(s.Node1, svc); len(traces) > 0 {
		t.Fatalf("the deleted Service has left:\n%s", strings.Join(traces, "\n"))
	}
}

func TestDeletedServiceLeavesNothing(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsLoadBalancer().WithExternalIP().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Hold(s.Client, web.ClusterIP(), s.PodA)
	s.Hold(s.Outside, web.NodePort(s.Node1).IPv6(), s.PodA)
	if len(s.Traces(s.Node1, web)) == 0 {
		t.Fatal("even a live Service shows no trace")
	}

	s.Delete(web.Object())

	wantNoTrace(t, s, web)
	s.Dropped(s.Client, web.ClusterIP())
}

func TestServiceDeletedWhileTheProxyWasDown(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().AsLoadBalancer().WithExternalIP().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Hold(s.Client, web.ClusterIP(), s.PodA)

	s.Kill(s.Node1)
	s.Delete(web.Object())
	s.Start(s.Node1)

	wantNoTrace(t, s, web)
}

func TestServiceRecreatedWithAnotherClusterIP(t *testing.T) {
	s := rig.Begin(t)
	old := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	successor := s.Service("web")
	s.Apply(old)
	s.Hold(s.Client, old.ClusterIP(), s.PodA)

	s.Delete(old.Object())
	s.ApplyObjects(successor.Object()) // it inherits the slice

	s.Reaches(s.Client, successor.ClusterIP(), s.PodA)
	wantNoTrace(t, s, old)
}

func TestForeignVirtualServers(t *testing.T) {
	s := rig.BeginBare(t)
	const excluded, fwmark, orphan = "-A -t 172.16.0.1:80 -s rr", "-A -f 7 -s rr", "-A -t 172.17.0.1:80 -s rr"
	s.Run(s.Node2.Host, "ipvsadm %s; ipvsadm %s; ipvsadm %s", excluded, fwmark, orphan)

	s.Start(s.Node2, rig.Config(func(c *rig.Configuration) { c.IPVS.ExcludeCIDRs = []string{"172.16.0.0/24"} }))

	state := s.KernelState(s.Node2)
	for server, want := range map[string]bool{excluded: true, fwmark: true, orphan: false} {
		if got := strings.Contains(state, server); got != want {
			t.Errorf("%q is kept: %t, want %t", server, got, want)
		}
	}
}
