//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// The three parts share the start of three proxies.
func TestDirectNodeTakesStrayErrorsAndLimitsForgedSegments(t *testing.T) {
	rig.Slow(t)
	s, nodes := beginDirect(t)
	web := direct(balancerOf(s, "web", s.FarA, s.FarB))
	ordinary := balancerOf(s, "ordinary", s.FarA)
	s.Apply(ordinary)
	shrinkOpenConnections(s) // an older kernel takes a set's size only when it creates the set
	applyDirect(s, nodes, web)
	shrinkOpenConnections(s)

	limitsForgedSegments(t, s, web.LoadBalancerIP())
	takesStrayErrors(t, s, web.LoadBalancerIP(), ordinary)
	startsNoExpiryWalk(t, s, ordinary)
}

// openLimit stands in for the real limit, which would take minutes to reach.
const openLimit = 20

func shrinkOpenConnections(s *rig.Scenario) {
	const set = "add set %s ipvs-proxy direct-open { type %[2]s . inet_service . %[2]s . inet_service; flags dynamic, timeout; timeout 7500s; size %d; }"
	s.Run(s.Node1.Host, "nft '%s; %s'", fmt.Sprintf(set, "ip", "ipv4_addr", openLimit), fmt.Sprintf(set, "ip6", "ipv6_addr", openLimit))
}

func limitsForgedSegments(t *testing.T, s *rig.Scenario, address rig.Target) {
	// A forger's victim does not answer the pod with a reset.
	s.Run(s.Outside, "nft 'add table inet victim; add chain inet victim in { type filter hook input priority 0; }; add rule inet victim in tcp dport 2000-2999 drop'")
	s.RunAtEnd(s.Outside, "nft delete table inet victim")

	for _, target := range address.BothFamilies() {
		reset := s.Open(s.Outside, target)
		s.AskOn(reset)
		reset.Close()
		closed := s.Open(s.Outside, target)
		s.AskOn(closed)
		closed.Shutdown()
	}
	for _, target := range address.BothFamilies() {
		countsActive(s, target, 0, "after a reset and an orderly end")
	}
	if sets := s.Run(s.Node1.Host, "nft list set ip ipvs-proxy direct-open; nft list set ip6 ipvs-proxy direct-open"); strings.Contains(sets, "elements") {
		t.Errorf("connections that have ended count towards the limit:\n%s", sets)
	}

	for _, target := range address.BothFamilies() {
		early := s.Open(s.Outside, target)
		s.AskOn(early)
		for port := range uint16(3 * openLimit) {
			s.ForgeSegments(s.Outside, 2000+port, target, rig.SYN, rig.ACK, rig.ACK)
			s.ForgeSegments(s.Outside, 2500+port, target, rig.ACK, rig.ACK)
		}
		late := s.Open(s.Outside, target)
		s.AskOn(late)
		s.Uploads(late)
		s.AskOn(early)

		active := 0
		inactive := 0
		for _, server := range s.VirtualServer(s.Node1, target).RealServers {
			active += server.ActiveConnections
			inactive += server.InactiveConnections
		}
		// The set frees the places of the two ended connections within a second or so.
		if active < openLimit-2 || active > openLimit || active+inactive < 6*openLimit {
			t.Errorf("%s has %d established connections and %d others, want %d and the rest", target, active, inactive, openLimit)
		}
		early.Close()
		countsActive(s, target, active-1, "after the reset of a connection from before the flood")
	}
}

func takesStrayErrors(t *testing.T, s *rig.Scenario, address rig.Target, ordinary *rig.Service) {
	flows := map[rig.Target]*rig.Flow{}
	pods := map[rig.Target]*rig.Host{}
	for _, target := range address.UDP().BothFamilies() {
		flows[target] = s.Open(s.Outside, target)
		pods[target] = s.FarA
		if s.FarB.Addrs.Has(s.AskOn(flows[target]).Backend.Addr()) {
			pods[target] = s.FarB
		}
		s.RunAtEnd(pods[target], "ip route flush cache; ip -6 route flush cache")
	}

	s.ComeInBy(s.Node3, address)
	s.ComeInBy(s.Node3, ordinary.ExternalIP())
	for target, flow := range flows {
		other := ordinary.ExternalIP().UDP().In(target.Family)
		s.ReportTooBig(s.Open(s.Outside, other), 1300)
		s.ReportTooBigTo(s.Node3.Addrs.In(target.Family), s.Open(s.Outside, other), 1300)
		s.ReportTooBigTo(target.AddrPort().Addr(), s.Open(s.Outside, other), 1300)

		s.ReportTooBig(flow, 1300)
		s.Eventually(func() error {
			if route := s.Run(pods[target], "ip route get %s", s.Outside.Addrs.In(target.Family)); !strings.Contains(route, "mtu 1300") {
				return fmt.Errorf("%s has not learnt the path's MTU: %s", pods[target], route)
			}
			return nil
		})
		if scheduled := s.VirtualServer(s.Node3, other).RealServers[0].InactiveConnections; scheduled > 0 {
			t.Errorf("IPVS has picked a real server of %s, which is not direct, for %d errors", other, scheduled)
		}
	}
}

// A walk would delete the entry of a removed real server, and could overlap the re-creation of a direct Service's.
func startsNoExpiryWalk(t *testing.T, s *rig.Scenario, ordinary *rig.Service) {
	target := ordinary.ClusterIP().UDP()
	flow := s.Hold(s.Client, target, s.FarA)
	s.SetEndpoints(ordinary, rig.Ready(s.FarB))
	s.HasWeights(s.Node1, target, rig.Weights{s.FarB: 1})

	entry := fmt.Sprintf("UDP %X %04X ", flow.Source().Addr().AsSlice(), flow.Source().Port())
	if !strings.Contains(s.Run(s.Node1.Host, "cat /proc/net/ip_vs_conn"), entry) {
		t.Errorf("the kernel has walked the connection table, and deleted the entry of %s", flow)
	}
	s.MovesTo(s.FarB, flow)
}
