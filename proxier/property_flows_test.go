package proxier

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// openFlows sends a UDP flow to each real server that takes new ones.
func (h *history) openFlows() {
	if h.fake == nil {
		return
	}
	open := h.fake.udpFlows()
	for key, reals := range h.dump().reals {
		for _, server := range reals {
			if flow := (conntrack.Flow{Destination: key.Addr, Backend: server.Addr, Replied: true}); key.Protocol == ipvs.UDP && server.Weight > 0 && !slices.Contains(open, flow) {
				h.flows = append(h.flows, flow)
				h.fake.addFlows(flow)
			}
		}
	}
}

func (h *history) forgetFlows() {
	h.flows = nil
	if h.fake != nil {
		defer h.fake.lock()()
		clear(h.fake.flows)
	}
}

// checkFlows wants those flows gone whose endpoint no longer serves, and those kept whose endpoint was chosen all along.
func (h *history) checkFlows(settled dump) {
	if h.fake == nil {
		return
	}
	left := h.fake.udpFlows()
	for _, flow := range h.flows {
		key := ipvs.Key{Addr: flow.Destination, Protocol: ipvs.UDP}
		passesOver := func(d dump) bool {
			return !slices.ContainsFunc(d.reals[key], func(r ipvs.RealServer) bool { return r.Addr == flow.Backend && r.Weight > 0 })
		}
		_, exists := settled.reals[key]
		switch kept := slices.Contains(left, flow); {
		case kept && exists && !h.serves(key, flow.Backend.Addr()):
			h.t.Fatalf("%+v stays, although its endpoint does not serve", flow)
		case !kept && !h.drifted && !slices.Contains(h.silenced, flow.Backend.Addr()) && !slices.ContainsFunc(h.goals, passesOver):
			h.t.Fatalf("%+v was swept, although its endpoint was chosen all along", flow)
		}
	}
	h.flows = left
}

// serves reports whether the Service that has a virtual server has a serving endpoint at addr.
func (h *history) serves(key ipvs.Key, addr netip.Addr) bool {
	var owner cluster.Name
	h.betweenSyncs(func() { owner = h.proxier.servers.byKey[key].owner.Name })
	for _, s := range h.slices {
		if s.Owner() == owner && slices.ContainsFunc(s.Endpoints, func(e cluster.Endpoint) bool { return e.Addr == addr && e.Serving }) {
			return true
		}
	}
	return false
}
