//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// crowd returns endpoints with addresses and pod names of their own. FarB answers for them all.
func crowd(s *rig.Scenario, count int) (endpoints []rig.Endpoint) {
	addNeighbourTable(s, s.Node2, "chain crowd { type nat hook prerouting priority dstnat; ip daddr 10.99.0.0/16 dnat ip to %s; }", s.FarB.Addrs.V4)
	s.Run(s.Node1.Host, "ip route add 10.99.0.0/16 via %s", s.Node2.Addrs.V4)
	s.RunAtEnd(s.Node1.Host, "ip route delete 10.99.0.0/16")
	for i, addr := range madeUpAddresses(99, 0, count) {
		endpoints = append(endpoints, rig.Ready(&rig.Host{Name: fmt.Sprint("stable-", i), Addrs: rig.Addrs{V4: addr}}))
	}
	return endpoints
}

func TestSharesHoldUnderEverySchedulerWhileEndpointsChange(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := s.Service("web").Annotated("weights", "pod:"+s.FarA.Name+"=10%")
	others := [][]rig.Endpoint{{rig.Ready(s.PodA)}, {rig.Ready(s.PodA), rig.Ready(s.PodB)}, {rig.Ready(s.PodB), rig.Ready(s.FarB)}}
	for _, scheduler := range []string{"rr", "sed", "nq", "lc", "mh", "fo"} {
		s.Apply(web.Annotated("scheduler", scheduler).WithEndpoints(append(others[0], rig.Ready(s.FarA))...))
		canary := 0
		for step := range 5 {
			s.SetEndpoints(web, append(others[(step+1)%len(others)], rig.Ready(s.FarA))...)
			for range 4 {
				if s.FarA.Addrs.Has(s.Ask(s.Client, web.ClusterIP()).Backend.Addr()) {
					canary++
				}
			}
		}
		if canary != 2 {
			t.Errorf("under %s, the canary answered %d of 20 connections, want 2", scheduler, canary)
		}
	}
}

func TestSharesComeInNoRunsBesideAThousandEndpoints(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").Annotated("weights", "same-node=80%").WithEndpoints(append(crowd(s, 999), rig.Ready(s.PodA))...)
	s.Apply(web)
	for range 10 {
		wantShare(t, s, web.ClusterIP(), s.PodA, 4, 5)
	}
}

func TestSharesOfAnotherServicesPods(t *testing.T) {
	s := rig.Begin(t)
	web := withRanges(balancerOf(s, "web", s.PodA, s.FarA, s.FarB), "9000-9999").Annotated("weights", "service:next=25%")
	next := s.Service("next").WithEndpoints(rig.Ready(s.FarA))
	s.Apply(web, next)
	waitBalancerBound(s, s.Node1, web)
	targets := []rig.Target{web.ClusterIP(), web.ClusterIP().IPv6().UDP(), web.NodePort(s.Node1), web.LoadBalancerIP().At(inRange)}
	for _, canary := range []*rig.Host{s.FarA, s.FarB} {
		s.SetEndpoints(next, rig.Ready(canary))
		for _, target := range targets {
			wantShare(t, s, target, canary, 2, 8)
		}
	}
}

func TestSharesKeepConnectionsWhenGroupsComeAndGo(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	web := s.Service("web").DualStack().Annotated("drain-timeout", "0s").WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA))
	s.Apply(web)
	path := rig.From(s.Client, web.ClusterIP()).Reaches(s.PodA, s.FarA)
	var held []rig.HeldFlow
	for _, rules := range []string{"pod:" + s.PodA.Name + "=50%", "pod:" + s.FarA.Name + "=50%", ""} {
		held = append(held, s.HoldPaths(path)...)
		s.Throughout(held, []rig.Path{path}, func() { s.Apply(web.Annotated("weights", rules)) })
	}
	s.Kill(s.Node1)
	s.Start(s.Node1)
	s.Keeps(held)

	// The retired pools still follow their endpoints, and go with the last of them.
	s.SetEndpoints(web, rig.Ready(s.PodB))
	awaitNoPools(s, s.Node1)
}

func TestSharesKeepAHashedClientOnItsEndpoint(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").DualStack().Annotated("scheduler", "sh").Annotated("weights", "pod:"+s.FarA.Name+"=50%")
	s.Apply(web.WithEndpoints(rig.Ready(s.PodA), rig.Ready(s.FarA)))
	for _, target := range web.ClusterIP().BothFamilies() {
		first := s.Ask(s.Client, target).Backend
		for range 6 {
			if got := s.Ask(s.Client, target).Backend; got != first {
				t.Errorf("%s led to %s and then to %s", target, first, got)
			}
		}
	}
	wantExit(t, dump(s, s.Node1, "--diff"), 0)
}
