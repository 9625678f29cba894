package plan

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Frontend is one address, port and protocol of a Service. It describes an IPVS virtual server with its real servers, and
// decides the ipset entries, nftables elements and address on kube-ipvs0 that go with the virtual server.
//
// For makes a Frontend for each Service port on each ClusterIP, NodePort address, load-balancer IP and external IP, unless
// another program has that address or port. The traffic policy, hints and weights are already applied: Verdict is Forward
// exactly if an endpoint in Endpoints has a weight above 0. A Frontend shares its slices with other frontends, and must not
// be modified.
type Frontend struct {
	Key       ipvs.Key
	Settings  ipvs.Settings
	Endpoints Endpoints
	Ramp      Ramp
	Port      *cluster.ServicePort

	// Ranges, unless it is empty, holds all the frontend's ports. Key has the lowest of them, and the endpoints have port 0 (ranges.go).
	Ranges []cluster.PortRange
	// Choice, if set, names the pools that get the frontend's new connections in place of its own virtual server (pools.go).
	Choice *PoolChoice
	// Pool is set only in Plan.Pools.
	Pool *Pool

	// Hairpins are the serving endpoints on this node. A connection from such an endpoint to itself must be
	// masqueraded.
	Hairpins []netip.AddrPort

	// SteerTo, if valid, is the address of another frontend. Connections from this node and its pods are redirected
	// (steered) there by DNAT. The target is the Service's ClusterIP, except that a frontend on 127.0.0.1 may steer to
	// a NodePort. SteeredEndpoints are the target's endpoints.
	SteerTo          netip.AddrPort
	SteeredEndpoints Endpoints
	// SteeredFrom lists the frontends that steer to this one.
	SteeredFrom []ipvs.Key
	// NodeSource, if valid, is the source address for this node's own connections to the frontend. Without it, their
	// source is the frontend's own address.
	NodeSource netip.Addr

	// Delivered are the endpoints on this node for which other nodes may send packets by tunnel.
	Delivered []netip.AddrPort

	// SourceRanges lists the client addresses that may connect. If it is empty, every client may.
	SourceRanges []netip.Prefix
	// AdmitsNode is set if a source range holds this node's primary address.
	AdmitsNode bool
	// Unexposed is set if the Service's node selector leaves this node out. Only pods and nodes may then connect.
	Unexposed bool
	// AnswersPing is set if the frontend's address answers an echo request from a client that the frontend admits.
	AnswersPing bool

	// TargetPort, unless it is 0, is the port to which a connection is translated before a pool gets it (ranges_affinity.go, offload.go).
	TargetPort uint16
	// Offloads is set if a flowtable takes those of the frontend's long flows that have a DNAT (offload.go).
	Offloads bool

	Kind      Kind
	Placement Placement
	Verdict   Verdict
	Local     bool // a Local traffic policy applies
	// Direct is set under direct server return: this node tunnels an outside client's packets to an endpoint on another
	// node, and that node replies straight to the client.
	Direct bool
	// Receives is set if this node accepts the frontend's packets from the tunnel. Direct implies Receives.
	Receives bool
	// AwaitsPeers is set while the frontend's address is kept off kube-ipvs0 only because the other nodes' addresses are not
	// known yet.
	AwaitsPeers bool
}

// KeepsSource reports whether endpoints see an outside client's own address, with no masquerading.
func (f *Frontend) KeepsSource() bool { return f.Local || f.Direct }

// Guarded reports whether the frontend is closed to clients outside its source ranges.
func (f *Frontend) Guarded() bool { return len(f.SourceRanges) > 0 }

// Admitted returns SourceRanges without NoSource4 and NoSource6, the placeholders for ranges that did not parse.
func (f *Frontend) Admitted() []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(f.SourceRanges), func(p netip.Prefix) bool { return p == cluster.NoSource4 || p == cluster.NoSource6 })
}

// Endpoint is one address and target port behind a Service port, with the decision whether it gets new connections.
//
// An endpoint is called chosen if its Weight is above 0. Only chosen endpoints get new connections, and Reason says why an
// endpoint is or is not chosen. Plans also list the endpoints that are not chosen, so that the proxier can drain them and
// its diagnostic dump can explain them. Origin points to the entry in the EndpointSlice, and is never nil.
type Endpoint struct {
	Addr   netip.AddrPort
	Origin *cluster.Endpoint
	Weight uint32 // the weight after slow start; 0 unless the endpoint is chosen
	Reason Reason
	// Tunnelled is set if the frontend is Direct and the endpoint is on another node.
	Tunnelled bool
	// Ejection is set if outlier detection has ejected the endpoint: it does not answer, so it gets no new connections. It
	// stays zero if ejecting would leave too few endpoints.
	Ejection Ejection
}

// Serving reports whether the endpoint can still answer the flows that it has.
func (e *Endpoint) Serving() bool { return e.Origin.Ready || e.Origin.Serving }

// Kind is the kind of a Service address.
type Kind uint8

// The kinds of address, by priority. If a Service has the same address and port twice, the kind listed first is used.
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
	Drop            // the policy is Local, and all usable endpoints are on other nodes
)

// addresses holds what a Service's ports share in one IP family.
type addresses struct {
	clusterIP                         netip.Addr
	nodePorts, balancers, externalIPs []netip.Addr
	// sourceRanges guard the NodePorts and external IPs, and balancerRanges guard the load-balancer IPs.
	sourceRanges, balancerRanges []netip.Prefix
}

func (p *planner) addresses(clusterIP netip.Addr) addresses {
	ipv6 := clusterIP.Is6()
	otherFamily := func(addr netip.Addr) bool { return addr.Is6() != ipv6 }
	a := addresses{
		clusterIP:    clusterIP,
		externalIPs:  slices.DeleteFunc(slices.Clone(p.service.ExternalIPs), otherFamily),
		sourceRanges: guardRanges(p.service.Balancing.SourceRanges, ipv6),
	}
	a.balancerRanges = admittedByBoth(a.sourceRanges, guardRanges(p.service.SourceRanges, ipv6))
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

// addFrontends plans one Service port, or the port ranges of one protocol, on every address of one family.
func (p *planner) addFrontends(a *addresses, port *cluster.ServicePort, c choice) {
	var clusterIP netip.AddrPort // valid once the ClusterIP has a frontend
	first := len(p.plan.Frontends)
	var direct *directPort // nil until a frontend asks for direct server return
	add := func(kind Kind, number uint16, addrs ...netip.Addr) {
		for _, addr := range addrs {
			f := Frontend{
				Key: ipvs.Key{Addr: netip.AddrPortFrom(addr, number), Protocol: port.Protocol}, Port: port, Hairpins: c.hairpins,
				Kind: kind, Placement: p.node.placement(addr, kind),
			}
			if port.Name == RangesPortName && !p.cutRanges(&f) {
				continue
			}
			if f.Placement != Bound && (kind == LoadBalancer || kind == ExternalIP) {
				p.share(SharedPort{Number: f.Key.Addr.Port()})
			}
			if f.Placement == Bound && kind != ClusterIP && !p.node.Peers.Known && !p.bound[addr] {
				f.Placement = Elsewhere
				f.AwaitsPeers = true // the address may turn out to be another node's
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
			p.applyPerPacket(&f)
			p.applyExposure(&f, a)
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
	// The packet rules match a NodePort by its number alone. So if another program has that port on one address, the
	// NodePort is left out on all addresses.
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

// addKey records a frontend's key. It returns false if the Service has used the key before.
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

// applyPolicy sets a frontend's endpoints, verdict and steering from the traffic policy: the internal policy for a
// ClusterIP, and the external policy for all other kinds. One exception to a Local external policy is described below.
func (p *planner) applyPolicy(f *Frontend, c choice, clusterIP netip.AddrPort) {
	f.Local = p.service.InternalLocal
	if f.Kind != ClusterIP {
		// With no endpoint on this node, a Local policy drops outside clients. If pods cannot be told from outside
		// clients, that would drop pods too. The frontend then falls back on all endpoints.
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

	// This node and its pods are steered to the ClusterIP in two cases. Under a Local policy they must still reach all
	// endpoints, but a virtual server has only one list of real servers. And IPVS never sees a pod's packet for another
	// node's address, since IPVS hooks only local input and output. Steering does not help if the ClusterIP has a Local
	// policy too.
	if clusterIP.IsValid() && (f.Local || f.Placement == Elsewhere) && !p.service.InternalLocal {
		f.SteerTo = clusterIP
		f.SteeredEndpoints = c.cluster
	}
}
