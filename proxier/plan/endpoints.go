package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// Reason is why an endpoint does or does not get new connections.
type Reason uint8

// The reasons. An endpoint with one of the first three gets new connections.
const (
	Ready       Reason = iota
	LastResort         // the endpoint is terminating, but still serves, and no endpoint is ready
	AllZero            // the weight rules give weight 0 to every usable endpoint, so all are used
	NotReady           // the endpoint is not ready, and is not a terminating endpoint that still serves
	Terminating        // the endpoint is terminating and still serves, but other endpoints are ready
	OtherZone          // its hints name other zones
	OtherNode          // its hints name other nodes
	NotLocal           // a Local policy applies, and it is on another node
	ZeroWeight         // a rule of the Service gives it weight 0
	Ejected            // outlier detection has found that it does not answer
	InOtherPool        // it gets new connections, but not through this pool
	NoPort             // its slice has no port of that name and protocol; only in explanations
)

// Endpoints is sorted by address, and holds each address once.
type Endpoints []Endpoint

// Find returns the endpoint with this address, or nil.
func (e Endpoints) Find(addr netip.AddrPort) *Endpoint {
	i, found := slices.BinarySearchFunc(e, addr, func(endpoint Endpoint, addr netip.AddrPort) int {
		return endpoint.Addr.Compare(addr)
	})
	if !found {
		return nil
	}
	return &e[i]
}

// AnyChosen reports whether new connections have somewhere to go.
func (e Endpoints) AnyChosen() bool {
	return slices.ContainsFunc(e, func(endpoint Endpoint) bool { return endpoint.Weight > 0 })
}

// choice holds the endpoints of one Service port in one IP family. An endpoint is chosen if it gets new connections. cluster
// has the endpoints as chosen under a Cluster policy. local has them as chosen under a Local policy, and is nil if the
// Service has no such policy.
type choice struct {
	cluster, local Endpoints
	hairpins       []netip.AddrPort
}

func (p *planner) choose(ipv6 bool, port *cluster.ServicePort) choice {
	c := choice{cluster: p.gather(ipv6, port)}
	if p.service.InternalLocal || p.service.ExternalLocal {
		c.local = slices.Clone(c.cluster)
		p.eject(c.local, func(all Endpoints) { p.judge(all, p.isLocal, noHints) })
	}
	p.eject(c.cluster, func(all Endpoints) { p.judge(all, anywhere, p.hintFilter(all)) })
	for _, endpoint := range c.cluster {
		if endpoint.Serving() && p.isLocal(endpoint.Origin) {
			c.hairpins = append(c.hairpins, endpoint.Addr)
		}
	}
	return c
}

// gather returns the endpoints, in one IP family, of all slices that have the port's name and protocol. None is chosen
// yet.
func (p *planner) gather(ipv6 bool, port *cluster.ServicePort) Endpoints {
	var all Endpoints
	for _, match := range p.slicePorts[portName{port.Name, port.Protocol}] {
		if match.endpoints.of(ipv6) == 0 {
			continue
		}
		all = slices.Grow(all, match.endpoints.of(ipv6))
		for i := range match.slice.Endpoints {
			if origin := &match.slice.Endpoints[i]; origin.Addr.Is6() == ipv6 {
				all = append(all, Endpoint{Addr: netip.AddrPortFrom(origin.Addr, match.number), Origin: origin})
			}
		}
	}
	slices.SortFunc(all, func(a, b Endpoint) int {
		if order := a.Addr.Compare(b.Addr); order != 0 {
			return order
		}
		return compareCopies(a.Origin, b.Origin)
	})
	return slices.CompactFunc(all, func(a, b Endpoint) bool { return a.Addr == b.Addr })
}

// compareCopies orders two copies of an endpoint that is listed in two slices. The copy to use sorts first: a copy that
// is not terminating, then a ready copy, then a serving copy.
func compareCopies(a, b *cluster.Endpoint) int {
	falseFirst := func(a, b bool) int {
		switch {
		case a == b:
			return 0
		case b:
			return -1
		default:
			return 1
		}
	}
	return cmp.Or(falseFirst(a.Terminating, b.Terminating), falseFirst(b.Ready, a.Ready), falseFirst(b.Serving, a.Serving))
}

// judge sets each endpoint's Reason and Weight. Among the eligible endpoints, it chooses the ready ones that pass the
// filter. An endpoint that outlier detection has ejected is never chosen, and does not count as ready. If no eligible
// endpoint is ready, judge chooses the terminating endpoints that still serve, as kube-proxy's CategorizeEndpoints does.
func (p *planner) judge(endpoints Endpoints, eligible func(*cluster.Endpoint) bool, filter func(*cluster.Endpoint) Reason) {
	anyReady := slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.ready() && eligible(e.Origin) })
	for i := range endpoints {
		e := &endpoints[i]
		switch {
		case !eligible(e.Origin):
			e.Reason = NotLocal
		case e.Ejected():
			e.Reason = Ejected
		case e.Origin.Ready:
			e.Reason = filter(e.Origin)
		case !e.Origin.Serving || !e.Origin.Terminating:
			e.Reason = NotReady
		case anyReady:
			e.Reason = Terminating
		default:
			e.Reason = LastResort
		}
		if e.Reason == Ready || e.Reason == LastResort {
			e.Weight = 1
		}
	}
	p.weigh(endpoints)
}

// hintFilter returns a filter that applies topology hints to ready endpoints. Node hints are used if every ready
// endpoint has them and one of them names this node. Otherwise zone hints are used, on the same condition. Otherwise
// all endpoints pass. kube-proxy has the same rule in topologyModeFromHints.
func (p *planner) hintFilter(endpoints Endpoints) func(*cluster.Endpoint) Reason {
	for _, hint := range [...]struct {
		names func(*cluster.Hints) []string
		here  string
		miss  Reason
	}{
		{func(h *cluster.Hints) []string { return h.Nodes }, p.node.Name, OtherNode},
		{func(h *cluster.Hints) []string { return h.Zones }, p.node.Object.Zone, OtherZone},
	} {
		if hintsApply(endpoints, hint.names, hint.here) {
			return func(e *cluster.Endpoint) Reason {
				if slices.Contains(hint.names(e.Hints), hint.here) {
					return Ready
				}
				return hint.miss
			}
		}
	}
	return noHints
}

func anywhere(*cluster.Endpoint) bool  { return true }
func noHints(*cluster.Endpoint) Reason { return Ready }

func hintsApply(endpoints Endpoints, names func(*cluster.Hints) []string, here string) bool {
	named := false
	for _, e := range endpoints {
		if !e.ready() {
			continue
		}
		if e.Origin.Hints == nil || len(names(e.Origin.Hints)) == 0 {
			return false
		}
		named = named || slices.Contains(names(e.Origin.Hints), here)
	}
	return named && here != ""
}
