package plan

import (
	"cmp"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Frontend is one address and port of a Service: a virtual server, and all
// that stands or falls with it.
type Frontend struct {
	Key       ipvs.Key
	Settings  ipvs.Settings
	Endpoints Endpoints
	Ramp      Ramp
	Port      *cluster.ServicePort

	// SteerTo, if valid, is the ClusterIP and port to which connections from
	// this node and its pods are redirected.
	SteerTo netip.AddrPort
	// SourceRanges, if there are any, hold the only clients that are admitted.
	SourceRanges []netip.Prefix
	// AdmitsNode is set if a source range holds this node's primary address.
	AdmitsNode bool

	Kind      Kind
	Placement Placement
	Verdict   Verdict
	Local     bool // a Local traffic policy applies
}

// Kind is the kind of a Service address.
type Kind uint8

// The kinds of address. Where one Service has an address and port twice, the earlier kind counts.
const (
	ClusterIP Kind = iota
	NodePort
	LoadBalancer
	ExternalIP
)

func (k Kind) String() string {
	return [...]string{"ClusterIP", "NodePort", "LoadBalancer", "ExternalIP"}[k]
}

// Verdict is what happens to a new connection that reaches a frontend.
type Verdict uint8

// The verdicts.
const (
	Forward Verdict = iota
	Refuse          // the Service has no usable endpoint anywhere
	Drop            // it has, but not on this node, and the policy is Local
)

// addFrontends plans one Service port on every address of the ClusterIP's family.
func (p *planner) addFrontends(clusterIP netip.Addr, port *cluster.ServicePort, c choice) {
	add := func(kind Kind, addr netip.Addr, number uint16) {
		key := ipvs.Key{Addr: netip.AddrPortFrom(addr, number), Protocol: port.Protocol}
		if addr.Is6() != clusterIP.Is6() || !p.claim(key) {
			return
		}
		f := Frontend{Key: key, Settings: p.settings, Port: port, Kind: kind, Placement: p.node.placement(addr, kind)}
		p.applyPolicy(&f, c, netip.AddrPortFrom(clusterIP, port.Port))
		p.applySourceRanges(&f)
		p.plan.Frontends = append(p.plan.Frontends, f)
	}

	add(ClusterIP, clusterIP, port.Port)
	if port.NodePort != 0 {
		for _, addr := range p.node.NodePortAddrs {
			add(NodePort, addr, port.NodePort)
		}
	}
	for _, ingress := range p.service.Ingress {
		if !ingress.Proxied {
			add(LoadBalancer, ingress.Addr, port.Port)
		}
	}
	for _, addr := range p.service.ExternalIPs {
		add(ExternalIP, addr, port.Port)
	}
}

// claim reports whether the Service has no frontend with this key yet.
func (p *planner) claim(key ipvs.Key) bool {
	if _, taken := p.keys[key]; taken {
		return false
	}
	if p.keys == nil {
		p.keys = map[ipvs.Key]struct{}{}
	}
	p.keys[key] = struct{}{}
	return true
}

// applyPolicy gives a frontend its endpoints under the traffic policy that governs it.
func (p *planner) applyPolicy(f *Frontend, c choice, clusterIP netip.AddrPort) {
	f.Local = p.service.ExternalLocal
	if f.Kind == ClusterIP {
		f.Local = p.service.InternalLocal
	}
	f.Endpoints = c.cluster
	if f.Local {
		f.Endpoints = c.local
	}
	f.Ramp = p.ramp(f.Endpoints)
	switch {
	case !c.cluster.AnyChosen():
		f.Verdict = Refuse
	case !f.Endpoints.AnyChosen():
		f.Verdict = Drop
	}

	// A virtual server has one list of real servers, and IPVS sees a pod's
	// packet only if the address is local. Either way the ClusterIP does for
	// inside clients what this frontend cannot, unless it is Local itself.
	if f.Kind != ClusterIP && (f.Local || f.Placement == Elsewhere) && !p.service.InternalLocal {
		f.SteerTo = clusterIP
	}
}

func (p *planner) applySourceRanges(f *Frontend) {
	if f.Kind != LoadBalancer {
		return
	}
	ipv6 := f.Key.Addr.Addr().Is6()
	ranges := ofFamily(p.service.SourceRanges, ipv6)
	for _, prefix := range ranges {
		if prefix.Bits() == 0 {
			return // admits everyone, and an ipset cannot hold it
		}
	}
	f.SourceRanges = ranges
	f.AdmitsNode = anyContains(ranges, p.node.primary(ipv6))
}

// Foreign reports whether a virtual server that no Service wants is someone else's, and no orphan.
func Foreign(key ipvs.Key, excluded []netip.Prefix) bool {
	return key.Fwmark != 0 || anyContains(excluded, key.Addr.Addr())
}

// Claim is one Service's wish for a virtual server that another may want too.
type Claim struct {
	Service  *cluster.Service
	Frontend *Frontend
}

// Beats reports whether c wins over other, the same way on every node. An
// address that the cluster allocated beats one that a Service merely names, so
// that no external IP can take over a ClusterIP. Otherwise the older Service wins.
func (c Claim) Beats(other Claim) bool {
	if mine, theirs := min(c.Frontend.Kind, LoadBalancer), min(other.Frontend.Kind, LoadBalancer); mine != theirs {
		return mine < theirs
	}
	return CompareAge(c.Service, other.Service) < 0
}

// CompareAge puts the older Service first, and those of one age in the order of their names.
func CompareAge(a, b *cluster.Service) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), a.Name.Compare(b.Name))
}
