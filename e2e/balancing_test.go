//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// wantShare wants a backend to answer exactly so many of the next connections.
func wantShare(t *testing.T, s *rig.Scenario, target rig.Target, backend *rig.Host, want, connections int) {
	t.Helper()
	got := 0
	for range connections {
		if backend.Addrs.Has(s.Ask(s.Client, target).Backend.Addr()) {
			got++
		}
	}
	if got != want {
		t.Errorf("%s answered %d of %d connections to %s, want %d", backend, got, connections, target, want)
	}
}

func TestBalancingWeightsHoldInShortRuns(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	for _, c := range []struct {
		rules     string
		share, of int
	}{
		{"pod:" + s.PodA.Name + "=10,*=90", 1, 10},
		{"node:node1=33", 1, 4}, // unrounded, the other would get 67 in a row
		{"node:node1=0", 0, 4},
		{"*=0", 1, 2},
	} {
		s.Apply(web.Annotated("weights", c.rules))
		for _, target := range web.ClusterIP().BothFamilies() {
			for range 2 {
				wantShare(t, s, target, s.PodA, c.share, c.of)
			}
		}
	}
}

func TestBalancingSharesHoldWhateverAGroupsSize(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").Annotated("weights", "pod:"+s.FarA.Name+"=10%")
	for _, others := range [][]rig.Endpoint{{rig.Ready(s.PodA)}, {rig.Ready(s.PodA), rig.Ready(s.PodB), rig.Ready(s.FarB)}} {
		s.Apply(web.WithEndpoints(append(others, rig.Ready(s.FarA))...))
		wantShare(t, s, web.ClusterIP(), s.FarA, 2, 20)
	}

	s.Apply(web.Annotated("weights", "same-node=80%").WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA), rig.Ready(s.FarB)))
	wantShare(t, s, web.ClusterIP(), s.PodA, 16, 20)
	s.SetEndpoints(web, rig.Ready(s.FarA), rig.Ready(s.FarB))
	wantShare(t, s, web.ClusterIP(), s.FarA, 2, 4)

	s.Apply(web.Annotated("weights", "pod:mistyped-*=10%"))
	const loud = `the weight rule \\?"pod:mistyped-\*\\?" matches no endpoint`
	s.Logs(s.Node1, loud)
	wantExit(t, dump(s, s.Node1, "--explain", "default/web"), 0, "Problem: "+loud)
}

func TestBalancingSchedulerChangesInPlace(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	flow := s.Hold(s.Client, web.ClusterIP(), s.PodA)
	s.AlwaysAnswered([]*rig.Host{s.Client}, web.ClusterIP(), func() {
		for _, c := range [][2]string{{"lc", "lc"}, {"mh", "mh"}, {"pe_sip", "rr"}} {
			s.Apply(web.Annotated("scheduler", c[0]))
			s.Eventually(func() error {
				if got := s.VirtualServer(s.Node1, web.ClusterIP()).SchedName; got != c[1] {
					return fmt.Errorf("the annotation %s gave the scheduler %s, want %s", c[0], got, c[1])
				}
				return nil
			})
		}
	})
	s.StaysOn(s.PodA, flow)
	s.Logs(s.Node1, `ipvs-proxy/scheduler is ignored`)
}

func TestBalancingSlowStartOutlivesARestart(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Apply(web.Annotated("slow-start", "1h"))
	s.SetEndpoints(web, rig.Ready(s.PodA), rig.Ready(s.PodB))
	wantShare(t, s, web.ClusterIP(), s.PodB, 2, 22)
	wantExit(t, dump(s, s.Node1, "default/web"), 0, s.PodB.Name+` +node1 +warming +10`)
	wantExit(t, dump(s, s.Node1, "--diff"), 0)

	s.Kill(s.Node1)
	s.Start(s.Node1)
	s.HasWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodA: 100, s.PodB: 10})

	s.Apply(web.Annotated("slow-start", "5s"))
	s.GetsWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodA: 100, s.PodB: 100})
	wantShare(t, s, web.ClusterIP(), s.PodB, 2, 4)
}

func TestBalancingDrainTimeoutEndsADrainThatStillServes(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").Annotated("drain-timeout", "2s").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Hold(s.Client, web.ClusterIP(), s.PodA)
	udp := s.Hold(s.Client, web.ClusterIP().Over(corev1.ProtocolUDP), s.PodA)
	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.PodB))
	s.GetsWeights(s.Node1, web.ClusterIP(), rig.Weights{s.PodB: 1})
	s.MovesTo(s.PodB, udp)
}

func TestServiceMetricsAddUpAServicesAddresses(t *testing.T) {
	s := rig.BeginBare(t)
	web := s.Service("web").AsNodePort().Annotated("endpoint-metrics", "true").WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web)
	s.Start(s.Node2, rig.Flags("--service-metrics"))
	for _, target := range []rig.Target{web.ClusterIP(), web.ClusterIP(), web.NodePort(s.Node2)} {
		s.Ask(s.FarClient, target)
	}
	const labels = `name="web",port="80",protocol="TCP",service_namespace="default"} `
	want := regexp.MustCompile(`(?s)endpoint_connections_total{[^}]*endpoint_pod="` + s.FarA.Name + `",` + labels + `3\n.*` +
		`_bytes_total{direction="out",` + labels + `[1-9].*_connections_total{` + labels + `3\n`)
	s.Eventually(func() error {
		if body := s.Responds(s.Node2.Host, rig.Loopback.At(rig.MetricsPort), "/metrics", http.StatusOK); !want.Match(body) {
			return fmt.Errorf("want 3 connections and their bytes in %q", matches(`.*name="web".*`, string(body)))
		}
		return nil
	})
}

func TestBalancingSlowStartOnAQuietNode(t *testing.T) {
	rig.Slow(t)
	const connections = 8
	s := rig.Begin(t)
	web := s.Service("web").Annotated("slow-start", "9s").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	s.Reaches(s.Client, web.ClusterIP(), s.PodA)
	s.SetEndpoints(web, rig.Ready(s.PodA), rig.Ready(s.PodB))

	got := 0
	pace := time.NewTicker(time.Second) // one connection a step
	defer pace.Stop()
	for range connections {
		if s.PodB.Addrs.Has(s.Ask(s.Client, web.ClusterIP()).Backend.Addr()) {
			got++
		}
		<-pace.C
	}
	if got > connections/2+1 {
		t.Errorf("the new endpoint got %d of %d connections", got, connections)
	}
}
