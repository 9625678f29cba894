//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// routeToNode2 has Outside send these Services' addresses to Node2.
func routeToNode2(s *rig.Scenario, services ...*rig.Service) {
	var routes []string
	for _, svc := range services {
		for _, target := range []rig.Target{svc.ClusterIP(), svc.ExternalIP(), svc.LoadBalancerIP()} {
			for _, family := range rig.Families {
				routes = append(routes, fmt.Sprintf("%s via %s\n", target.Addrs.In(family), s.Node2.Addrs.In(family)))
			}
		}
	}
	const batch = "ip -batch - <<END\n%[1]s%[2]sEND"
	s.Run(s.Outside, batch, "route add ", strings.Join(routes, "route add "))
	s.RunAtEnd(s.Outside, batch, "route delete ", strings.Join(routes, "route delete "))
}

func TestUpgradeFromTheReleaseAndBack(t *testing.T) {
	for _, release := range fetch.Releases {
		t.Run(release.Version, func(t *testing.T) {
			if release != fetch.LatestRelease() {
				rig.Slow(t)
			}
			upgradeAndGoBack(t, release)
		})
	}
}

func upgradeAndGoBack(t *testing.T, release fetch.Release) {
	s := rig.BeginBare(t)
	node := s.Node2.Host
	// PodA is on the other node, so its replies depend on Node2's masquerade.
	web := balancerOf(s, "web", s.PodA)
	local := balancerOf(s, "local", s.FarA, s.PodA).With(policyExternalLocal)
	guarded := balancerOf(s, "guarded", s.PodA).With(func(svc *corev1.Service) {
		svc.Spec.LoadBalancerSourceRanges = []string{s.Outside.Addrs.V4.String() + "/32", s.Outside.Addrs.V6.String() + "/128"}
	})
	weighted := balancerOf(s, "weighted", s.PodA, s.PodB, s.FarA).
		Annotated("weights", "pod:podB=0,pod:farA=10,*=90").Annotated("slow-start", "1m").Annotated("drain-timeout", "10m")
	hashed := balancerOf(s, "hashed", s.PodA, s.FarA).Annotated("scheduler", "mh")
	sticky := balancerOf(s, "sticky", s.PodA, s.FarA).WithAffinity(time.Hour)
	draining := balancerOf(s, "draining", s.FarA)
	empty := balancerOf(s, "empty")

	s.Apply(web, local, guarded, weighted, hashed, sticky, draining, empty)
	routeToNode2(s, web, local, guarded)
	s.Start(s.Node2, rig.Release(release))
	s.Logs(s.Node2, "Starting.*"+release.Commit)
	for _, svc := range []*rig.Service{web, local, guarded} {
		waitBalancerBound(s, s.Node2, svc)
	}

	held := s.HoldPaths(rig.From(s.FarClient, draining.ClusterIP()).Reaches(s.FarA), rig.From(s.Outside, draining.NodePort(s.Node2)).Reaches(s.FarA))
	s.SetEndpoints(draining, rig.Terminating(s.FarA), rig.Ready(s.FarB))
	paths := []rig.Path{
		rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA).As(s.FarClient),
		rig.From(node, web.ClusterIP()).Reaches(s.PodA).As(node),
		rig.From(s.Outside, web.ClusterIP()).Reaches(s.PodA).As(node),
		rig.From(s.FarClient, local.LoadBalancerIP()).Reaches(s.FarA, s.PodA).As(s.FarClient),
		rig.From(node, local.NodePort(s.Node2)).Reaches(s.FarA, s.PodA).As(node),
		rig.From(s.Outside, guarded.LoadBalancerIP()).Reaches(s.PodA).As(node),
		rig.From(s.FarClient, weighted.ClusterIP()).Reaches(s.PodA, s.FarA),
		rig.From(s.FarClient, hashed.ClusterIP()).Reaches(s.PodA, s.FarA),
		rig.From(s.FarClient, sticky.ClusterIP()).Reaches(s.PodA, s.FarA),
		rig.From(s.FarB, draining.ClusterIP()).Reaches(s.FarB).As(node), // a pod that reaches itself
	}
	for _, to := range []rig.Target{web.NodePort(s.Node2), web.ExternalIP(), web.LoadBalancerIP()} {
		paths = append(paths, rig.From(s.Outside, to).Reaches(s.PodA).As(node))
	}
	for _, to := range []rig.Target{local.NodePort(s.Node2), local.ExternalIP(), local.LoadBalancerIP()} {
		paths = append(paths, rig.From(s.Outside, to).Reaches(s.FarA).As(s.Outside))
	}
	pinned := s.Ask(s.FarClient, sticky.ClusterIP()).Backend

	// The flows that began under either version are held through the next switch.
	switchTo := func(options ...rig.Option) {
		t.Helper()
		held = slices.Concat(held, s.HoldPaths(paths...))
		s.NeverAnswered([]*rig.Host{s.FarClient}, guarded.LoadBalancerIP(), func() {
			s.Throughout(held, paths, func() {
				s.Start(s.Node2, options...)
				s.Logs(s.Node2, "In step with the cluster")
			})
		})
		s.HasWeights(s.Node2, draining.ClusterIP(), rig.Weights{s.FarA: 0, s.FarB: s.VirtualServer(s.Node2, web.ClusterIP()).RealServers[0].Weight})
		s.Refused(s.FarClient, empty.ClusterIP())
		if got := s.Ask(s.FarClient, sticky.ClusterIP()).Backend; got != pinned {
			t.Errorf("a client with affinity has moved from %s to %s", pinned, got)
		}
	}
	switchTo()
	switchTo(rig.Release(release))

	// Nothing that the newer version wrote may stand in the way of the release's changes.
	s.SetEndpoints(empty, rig.Ready(s.FarA))
	s.SetEndpoints(web, rig.Ready(s.PodB))
	s.Expect(rig.From(s.FarClient, empty.ClusterIP()).Reaches(s.FarA), rig.From(s.Outside, web.LoadBalancerIP()).Reaches(s.PodB))
	s.Apply(guarded.With(func(svc *corev1.Service) { svc.Spec.LoadBalancerSourceRanges = nil }))
	s.Expect(rig.From(s.FarClient, guarded.LoadBalancerIP()).Reaches(s.PodA))
}

// The release serves a share by the weights of one virtual server, and this version by pools.
func TestUpgradeKeepsTheConnectionsOfAShare(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	web := withShare(balancerOf(s, "web", s.PodA, s.FarA), s.FarA)
	s.Apply(web)
	routeToNode2(s, web)
	s.Start(s.Node2, rig.Released())
	waitBalancerBound(s, s.Node2, web)

	paths := []rig.Path{
		rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA, s.FarA).As(s.FarClient),
		rig.From(s.Outside, web.LoadBalancerIP()).Reaches(s.PodA, s.FarA),
		rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA, s.FarA),
	}
	held := slices.Concat(s.HoldPaths(paths...), s.HoldPaths(paths...)) // twice, so that both endpoints have some
	s.Throughout(held, paths, func() {
		s.Start(s.Node2)
		s.Logs(s.Node2, "In step with the cluster")
	})
	if len(poolsOf(s, s.Node2)) == 0 {
		t.Error("the share has no pools")
	}
	s.Sync()
	s.Keeps(held)
}

// The accepts in the host's iptables are replaced under traffic.
func TestUpgradeBehindAFirewallAndBack(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	node := s.Node2.Host
	web := balancerOf(s, "web", s.PodA)
	local := balancerOf(s, "local", s.FarA, s.PodA).With(policyExternalLocal)
	s.Apply(web, local)
	routeToNode2(s, web, local)
	hostFirewall{s, "nft"}.dropByDefault()
	admitOutside := rig.Flags("--input-accept-outside")
	s.Start(s.Node2, rig.Released(), admitOutside)
	waitBalancerBound(s, s.Node2, local)

	paths := []rig.Path{
		rig.From(s.FarClient, web.ClusterIP()).Reaches(s.PodA).As(s.FarClient),
		rig.From(node, web.ClusterIP()).Reaches(s.PodA).As(node),
		rig.From(s.Outside, web.NodePort(s.Node2)).Reaches(s.PodA).As(node),
		rig.From(s.Outside, local.LoadBalancerIP()).Reaches(s.FarA).As(s.Outside),
		rig.From(s.FarClient, local.LoadBalancerIP()).Reaches(s.FarA, s.PodA).As(s.FarClient),
	}
	change := func(options ...rig.Option) {
		s.Start(s.Node2, options...)
		s.Logs(s.Node2, "In step with the cluster")
	}
	s.NeverAnswered([]*rig.Host{s.Outside}, s.Node2.Addrs.At(rig.BackendPort), func() {
		held := s.HoldPaths(paths...)
		s.Throughout(held, paths, func() { change(admitOutside) })

		// The release replaces our table before it writes its own accepts, so a datagram may be lost in between.
		held = slices.Concat(held, s.HoldPaths(paths...))
		change(rig.Released(), admitOutside)
		s.Keeps(held)
	})
	s.Expect(paths...)
}

// During a roll-out, either end of a tunnel may be the newer one.
func TestUpgradeNodeByNodeKeepsDirectConnections(t *testing.T) {
	rig.Slow(t)
	detect := rig.Flags("--outlier-detection")
	s, nodes := beginDirect(t, rig.Released(), detect)
	backends := []*rig.Host{s.PodA, s.FarA, s.ThirdPod}
	web := direct(balancerOf(s, "web", backends...))
	applyDirect(s, nodes, web)
	address := web.LoadBalancerIP()
	paths := []rig.Path{rig.From(s.Outside, address).Reaches(backends...).As(s.Outside)}

	// Node1 is the first node of every connection, and Node3 stays on the release.
	var held []rig.HeldFlow
	for _, node := range []*rig.Node{s.Node2, s.Node1} {
		held = slices.Concat(held, s.HoldSpread(address, 0, backends...))
		s.Throughout(held, paths, func() {
			s.Start(node, detect)
			s.Logs(node, "In step with the cluster")
		})
	}
	for _, node := range []*rig.Node{s.Node2, s.Node3, s.Node1} {
		s.ComeInBy(node, address)
		s.Keeps(held)
	}
}
