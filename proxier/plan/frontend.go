package plan

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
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

	// Hairpins are the endpoints on this node, which are masqueraded when they reach themselves.
	Hairpins []netip.AddrPort

	// SteerTo, if valid, is the frontend to which connections from this node and its pods are
	// redirected, and SteeredEndpoints are its endpoints. It is the ClusterIP, except from 127.0.0.1.
	SteerTo          netip.AddrPort
	SteeredEndpoints Endpoints
	// SteeredFrom lists the frontends that steer to this one.
	SteeredFrom []ipvs.Key
	// NodeSource, if valid, is the address from which this node is to connect, in place of the frontend's own.
	NodeSource netip.Addr

	// Delivered are the endpoints on this node for which other nodes may send packets by tunnel.
	Delivered []netip.AddrPort

	// SourceRanges, if there are any, hold the only clients that are admitted.
	SourceRanges []netip.Prefix
	// AdmitsNode is set if a source range holds this node's primary address.
	AdmitsNode bool

	Kind      Kind
	Placement Placement
	Verdict   Verdict
	Local     bool // a Local traffic policy applies
	// Direct is set if outside clients reach other nodes' endpoints by tunnel, and get their replies from there.
	Direct bool
	// Receives is set if this node takes its packets from the tunnel. It is wherever Direct is.
	Receives bool
	// AwaitsPeers is set while its address is not bound only because the other nodes' are not yet known.
	AwaitsPeers bool
}

// KeepsSource reports whether outside clients are not masqueraded.
func (f *Frontend) KeepsSource() bool { return f.Local || f.Direct }

// Guarded reports whether the frontend is closed to clients outside its source ranges.
func (f *Frontend) Guarded() bool { return len(f.SourceRanges) > 0 }

// Admitted lists the source ranges, less the stand-ins for those that did not parse.
func (f *Frontend) Admitted() []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(f.SourceRanges), func(p netip.Prefix) bool { return p == cluster.NoSource4 || p == cluster.NoSource6 })
}

// Endpoint is one endpoint of a Service port, and whether it gets new connections.
type Endpoint struct {
	Addr   netip.AddrPort
	Origin *cluster.Endpoint
	Weight uint32 // once it is warm; 0 unless it is chosen
	Reason Reason
	// Tunnelled is set for an endpoint of a direct frontend that is on another node.
	Tunnelled bool
	// Ejection is set if it does not answer, unless it is among the last that could be used.
	Ejection Ejection
}

// Serving reports whether the endpoint can still answer the flows that it has.
func (e *Endpoint) Serving() bool { return e.Origin.Ready || e.Origin.Serving }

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

// addresses holds what a Service's ports share in one IP family.
type addresses struct {
	clusterIP                         netip.Addr
	nodePorts, balancers, externalIPs []netip.Addr
	sourceRanges                      []netip.Prefix
	admitsNode                        bool
}

func (p *planner) addresses(clusterIP netip.Addr) addresses {
	ipv6 := clusterIP.Is6()
	otherFamily := func(addr netip.Addr) bool { return addr.Is6() != ipv6 }
	a := addresses{
		clusterIP:    clusterIP,
		externalIPs:  slices.DeleteFunc(slices.Clone(p.service.ExternalIPs), otherFamily),
		sourceRanges: guardRanges(p.service.SourceRanges, ipv6),
	}
	a.admitsNode = anyContains(a.sourceRanges, p.node.primary(ipv6))
	if hasNodePort(p.service) {
		a.nodePorts = slices.DeleteFunc(slices.Clone(p.node.NodePortAddrs), otherFamily)
	}
	for _, ingress := range p.service.Ingress {
		if !ingress.Proxied && !otherFamily(ingress.Addr) {
			a.balancers = append(a.balancers, ingress.Addr)
		}
	}
	return a
}

// guardRanges returns a family's source ranges, or none if they admit everyone: an ipset cannot hold a /0.
func guardRanges(all []netip.Prefix, ipv6 bool) []netip.Prefix {
	ranges := ofFamily(all, ipv6)
	if slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Bits() == 0 }) {
		return nil
	}
	return ranges
}

// addFrontends plans one Service port on every address of one family.
func (p *planner) addFrontends(a *addresses, port *cluster.ServicePort, c choice) {
	var clusterIP netip.AddrPort // once it has a frontend
	first := len(p.plan.Frontends)
	var direct *directPort // once a frontend needs it
	add := func(kind Kind, number uint16, addrs ...netip.Addr) {
		for _, addr := range addrs {
			f := Frontend{
				Key: ipvs.Key{Addr: netip.AddrPortFrom(addr, number), Protocol: port.Protocol}, Port: port, Hairpins: c.hairpins,
				Kind: kind, Placement: p.node.placement(addr, kind),
			}
			if f.Placement != Bound && (kind == LoadBalancer || kind == ExternalIP) {
				p.share(SharedPort{Number: number})
			}
			if f.Placement == Bound && kind != ClusterIP && !p.node.Peers.Known && !p.bound[addr] {
				f.Placement = Elsewhere
				f.AwaitsPeers = true // it may turn out to be another node's
			}
			if !p.addKey(f.Key) {
				continue
			}
			p.applyPolicy(&f, c, clusterIP)
			if p.noteReserved(f.Key, p.node.reservedFor(&f)) {
				continue
			}
			p.applySettings(&f)
			if p.service.Balancing.Direct && (kind == LoadBalancer || kind == ExternalIP) {
				if direct == nil {
					direct = p.planDirect(&f, c, clusterIP)
				}
				p.applyDirect(&f, direct)
			}
			if kind == LoadBalancer {
				f.SourceRanges = a.sourceRanges
				f.AdmitsNode = a.admitsNode
			}
			if f.SteerTo.IsValid() {
				p.plan.Frontends[first].SteeredFrom = append(p.plan.Frontends[first].SteeredFrom, f.Key)
			}
			p.noteEjected(f.Endpoints)
			p.plan.Frontends = append(p.plan.Frontends, f)
		}
	}

	// A ClusterIP on another device belongs to the program that put it there, such as NodeLocal DNS.
	if p.node.placement(a.clusterIP, ClusterIP) != Own {
		add(ClusterIP, port.Port, a.clusterIP)
	}
	if len(p.plan.Frontends) > first {
		clusterIP = p.plan.Frontends[first].Key.Addr
	}
	if port.NodePort != 0 {
		p.share(SharedPort{Number: port.NodePort, NodePort: true})
	}
	// The rules know a NodePort by its number alone, so it has all the addresses or none.
	if port.NodePort != 0 && !slices.ContainsFunc(a.nodePorts, func(addr netip.Addr) bool {
		key := ipvs.Key{Addr: netip.AddrPortFrom(addr, port.NodePort), Protocol: port.Protocol}
		return p.noteReserved(key, p.node.holder(key, NodePort))
	}) {
		add(NodePort, port.NodePort, a.nodePorts...)
	}
	add(LoadBalancer, port.Port, a.balancers...)
	add(ExternalIP, port.Port, a.externalIPs...)
	p.addLocalhostNodePort(a, port, first)
}

// addKey reports whether the Service has no frontend with this key yet.
func (p *planner) addKey(key ipvs.Key) bool {
	if p.keys.Has(key) {
		return false
	}
	if p.keys == nil {
		p.keys = sets.New[ipvs.Key]()
	}
	p.keys.Insert(key)
	return true
}

// applyPolicy gives a frontend its endpoints under the traffic policy that governs it.
func (p *planner) applyPolicy(f *Frontend, c choice, clusterIP netip.AddrPort) {
	f.Local = p.service.InternalLocal
	if f.Kind != ClusterIP {
		// Dropping would also cut off the pods that cannot be told from outside clients.
		fallsBack := p.service.ExternalLocal && !p.node.KnowsPods(f.Key.Addr.Addr().Is6()) && !c.local.AnyChosen() && c.cluster.AnyChosen()
		f.Local = p.service.ExternalLocal && !fallsBack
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
	if clusterIP.IsValid() && (f.Local || f.Placement == Elsewhere) && !p.service.InternalLocal {
		f.SteerTo = clusterIP
		f.SteeredEndpoints = c.cluster
	}
}
