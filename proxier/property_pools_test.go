package proxier

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// This file adds port ranges, and the checks of pools, to the histories.

func portRange(protocol ipvs.Protocol, first, last uint16) cluster.PortRange {
	return cluster.PortRange{Protocol: protocol, First: first, Last: last}
}

// These ranges overlap each other, the Services' port 80, the NodePorts, the health checks and the daemons.
var portRangeChoices = [][]cluster.PortRange{
	nil, nil, nil,
	{portRange(ipvs.TCP, 70, 90)},
	{portRange(ipvs.TCP, 80, 100), portRange(ipvs.UDP, 80, 100)},
	{portRange(ipvs.TCP, 85, 95), portRange(ipvs.TCP, 30000, 31001), portRange(ipvs.UDP, 60, 30001)},
}

// chosenPools returns the pools to which the elements send a frontend's new connections.
func chosenPools(elements []netfilter.Element, frontend ipvs.Key) (pools []ipvs.Key) {
	for _, e := range elements {
		if e.Key == frontend {
			pools = append(pools, poolsOf(e)...)
		}
	}
	return pools
}

// alwaysPooled returns the frontends that have pools in every goal.
func alwaysPooled(goals []dump) (frontends []ipvs.Key) {
	for key := range goals[0].reals {
		if !slices.ContainsFunc(goals, func(d dump) bool { return len(chosenPools(d.elements, key)) == 0 }) {
			frontends = append(frontends, key)
		}
	}
	return frontends
}

// checkChoices wants each chosen pool of the frontends to forward. Without a choice, the frontend's own virtual server must forward.
func checkChoices(t tester, k Kernel, frontends []ipvs.Key, write string) {
	if len(frontends) == 0 {
		return
	}
	elements := must(k.Rules.Elements(true))
	for _, key := range frontends {
		pools := chosenPools(elements, key)
		if len(pools) == 0 && !usable(must(k.IPVS.RealServers(key))) {
			t.Errorf("after %q, %s has neither a pool nor a usable real server", write, key)
		}
		for _, pool := range pools {
			if !usable(must(k.IPVS.RealServers(pool))) {
				t.Errorf("after %q, %s chooses %s, which has no usable real server", write, key, pool)
			}
		}
	}
}

// checkRanges wants no range to cover another virtual server's port, once no write waits for a retry.
func (h *history) checkRanges() {
	if h.faults != nil || h.drifted {
		return
	}
	var pending bool
	h.betweenSyncs(func() {
		pending = !h.proxier.shared.nextRetry().IsZero() || !h.proxier.servers.nextRetry().IsZero()
	})
	if pending {
		return
	}
	d := h.dump()
	for _, e := range d.elements {
		if e.Set != netfilter.PortRanges {
			continue
		}
		covered := portRange(e.Key.Protocol, e.Key.Addr.Port(), e.LastPort)
		for key := range d.reals {
			if key.Addr.Addr() == e.Target.Addr() && key.Addr != e.Target && covered.Contains(key.Protocol, key.Addr.Port()) {
				h.t.Fatalf("%s covers %s", e, key)
			}
		}
	}
}

// checkRetiredPools wants a retired pool gone, unless a real server still drains there.
func (h *history) checkRetiredPools(settled dump) {
	var retired []ipvs.Key
	h.betweenSyncs(func() {
		for key, server := range h.proxier.servers.byKey {
			if server.want != nil && server.want.Retired() {
				retired = append(retired, key)
			}
		}
	})
	for _, key := range retired {
		if reals := settled.reals[key]; len(reals) == 0 || usable(reals) {
			h.t.Fatalf("the retired pool %s stays, with the real servers %v", key, reals)
		}
	}
}

// withoutDrainingPools leaves out the pools whose real servers all drain. A fresh start has no such pool.
func (d dump) withoutDrainingPools() dump {
	drains := func(key ipvs.Key) bool { return key.Fwmark != 0 && len(d.reals[key]) > 0 && !usable(d.reals[key]) }
	d.virtuals = slices.DeleteFunc(slices.Clone(d.virtuals), func(v ipvs.VirtualServer) bool { return drains(v.Key) })
	d.elements = slices.DeleteFunc(slices.Clone(d.elements), func(e netfilter.Element) bool {
		return e.Set == netfilter.Pools && drains(ipvs.MarkKey(e.Key.Fwmark, e.Key.Addr.Addr().Is6()))
	})
	return d
}
