//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// useOnce opens a connection and waits until IPVS has counted it, which takes
// up to two seconds. Deleting a virtual or real server resets its counter, so
// the returned check can tell that both are still the same kernel objects.
func useOnce(t *testing.T, s *rig.Scenario, target rig.Target, backend *rig.Host) (wantSameObjects func()) {
	t.Helper()
	flow := s.Hold(s.Client, target, backend)
	counted := func() error {
		vs := s.VirtualServer(s.Node1, target)
		for _, server := range vs.RealServers {
			if server.Address.Equal(backend.Addrs.V4.AsSlice()) && server.Stats.Connections > 0 && vs.Stats.Connections > 0 {
				return nil
			}
		}
		return fmt.Errorf("%s counts no connection to %s", target, backend)
	}
	s.Eventually(counted)
	return func() {
		t.Helper()
		if err := counted(); err != nil {
			t.Fatalf("deleted and made again: %v", err)
		}
		s.StaysOn(backend, flow)
	}
}

func TestRestartAdoptsTheKernel(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	wantSameObjects := useOnce(t, s, web.ClusterIP(), s.PodA)

	s.Kill(s.Node1)
	s.SetEndpoints(web, rig.Ready(s.PodA), rig.Ready(s.PodB))
	s.Start(s.Node1)

	wantSameObjects()
	s.Reaches(s.Client, web.ClusterIP(), s.PodA, s.PodB)
}

func TestSettingsChangeInPlace(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithAffinity(time.Minute).WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	wantSameObjects := useOnce(t, s, web.ClusterIP(), s.PodA)

	s.Apply(web.WithAffinity(time.Hour))
	if got := s.VirtualServer(s.Node1, web.ClusterIP()).Timeout; got != 3600 {
		t.Errorf("the persistence timeout is %d s, want 3600", got)
	}
	s.Start(s.Node1, rig.Config(func(c *rig.Configuration) { c.IPVS.Scheduler = "lc" }))
	if got := s.VirtualServer(s.Node1, web.ClusterIP()).SchedName; got != "lc" {
		t.Errorf("the scheduler is %s, want lc", got)
	}
	wantSameObjects()
}

func TestChangeWritesOnlyTheDifference(t *testing.T) {
	// With no audit in the way, a weight that the proxy would never choose
	// survives for as long as nothing rewrites that real server.
	s := rig.Begin(t, rig.Config(func(c *rig.Configuration) { c.IPVS.SyncPeriod.Duration = time.Hour }))
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	other := s.Service("other").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web, other)
	s.Run(s.Node1.Host, "ipvsadm -e -t %s -r %s -m -w 7", other.ClusterIP().AddrPort(), s.PodA.Addrs.At(rig.BackendPort).AddrPort())

	s.SetEndpoints(web, rig.Ready(s.PodA), rig.Ready(s.PodB))

	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodA: 1, s.PodB: 1})
	s.HasWeights(s.Node1, other.ClusterIP(), rig.Weights{s.PodA: 7})
}

func TestSlicesAreMergedInAnyOrder(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web")
	first := web.Slice("first", corev1.IPv4Protocol, rig.Ready(s.PodA), rig.Ready(s.FarA))
	second := web.Slice("second", corev1.IPv4Protocol, rig.Ready(s.PodB), rig.Ready(s.FarA))

	s.ApplyObjects(first)
	s.ApplyObjects(web.Object(), second)
	s.Reaches(s.Client, web.ClusterIP(), s.PodA, s.PodB, s.FarA)

	s.Delete(first)
	s.Reaches(s.Client, web.ClusterIP(), s.PodB, s.FarA)
}
