package plan

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// directPort is what the load-balancer and external IPs of one Service port share under direct server return.
type directPort struct {
	receives  bool
	delivered []netip.AddrPort
	// sends is set if this node tunnels packets to other nodes. If it is not set, the fields below are empty.
	sends              bool
	endpoints, steered Endpoints
	steerTo            netip.AddrPort
}

// planDirect decides whether one Service port uses direct server return on this node, in one IP family. f is the port's
// first load-balancer or external frontend, c holds the port's endpoints, and clusterIP is the port's ClusterIP
// frontend, if it has one. The result is never nil, and holds for all the port's load-balancer and external IPs.
//
// There are three answers:
//   - The node receives from the tunnel and sends into it.
//   - The node only receives, because it cannot redirect its own pods' connections to the ClusterIP.
//   - The node does neither, because the configuration, the Service or the kernel rules it out.
//
// Whenever the node does not send, the reason is added to Plan.NotDirect. A node that sends chooses and weighs the
// endpoints without regard to its own name or zone, so that all nodes send a connection to the same endpoint.
func (p *planner) planDirect(f *Frontend, c choice, clusterIP netip.AddrPort) *directPort {
	ipv6 := f.Key.Addr.Addr().Is6()
	d := &directPort{}
	switch fault := *p.node.TunnelFaults.Of(ipv6); {
	case p.node.DirectForwarding == config.DirectOff:
		return p.notDirect(d, "--direct-forwarding=off forbids it")
	case len(f.Ranges) > 0:
		return p.notDirect(d, "it is not available for port ranges")
	case f.Key.Protocol == ipvs.SCTP:
		return p.notDirect(d, "it is not available for SCTP ports")
	case p.service.InternalLocal:
		return p.notDirect(d, "it is not available if internalTrafficPolicy is Local, because it sends pods and nodes through the ClusterIP")
	case slices.ContainsFunc(c.cluster, func(e Endpoint) bool { return e.Origin.Node == "" && e.Serving() }):
		return p.notDirect(d, "an endpoint has no nodeName, so no node would unwrap its packets")
	case shareATag(c.cluster):
		return p.notDirect(d, "two endpoints on one node have addresses that end in the same 32 bits")
	case fault != "":
		return p.notDirect(d, fault)
	}

	// Other nodes may send by tunnel even if this one cannot.
	*p.plan.Tunnels.Of(ipv6) = true
	d.receives = true
	d.delivered = p.delivered(c.cluster)
	switch {
	case !p.node.KnowsPods(ipv6):
		return p.notDirect(d, "pods cannot be told from outside clients until clusterCIDR is set")
	case !clusterIP.IsValid():
		return p.notDirect(d, "it sends pods and nodes through the ClusterIP, and the ClusterIP is not programmed")
	}

	// Every node must choose the same endpoints, so hints and a Local policy are ignored.
	direct := p.directPlanner()
	d.sends = true
	d.steerTo = clusterIP
	d.steered = c.cluster
	d.endpoints = direct.gather(ipv6, f.Port)
	direct.eject(d.endpoints, func(all Endpoints) { direct.judge(all, anywhere, noHints) })
	for i := range d.endpoints {
		// IPVS delivers a packet for one of this node's own addresses locally, and does not tunnel it
		// (ip_vs_tunnel_xmit).
		e := &d.endpoints[i]
		e.Tunnelled = !p.isLocal(e.Origin) && !p.node.isLocal(e.Addr.Addr())
	}
	return d
}

// notDirect adds the reason to Plan.NotDirect, unless it is already there, and returns d.
func (p *planner) notDirect(d *directPort, reason string) *directPort {
	if text := "forwarding is not direct: " + reason; !slices.Contains(p.plan.NotDirect, text) {
		p.plan.NotDirect = append(p.plan.NotDirect, text)
	}
	return d
}

// shareATag reports whether two serving endpoints on one node have the same tunnel tag, the last 32 bits of the
// address. The receiving node finds a tunnelled packet's endpoint by that tag, and could not tell the two apart.
func shareATag(all Endpoints) bool {
	type place struct {
		node string
		tag  [4]byte
	}
	seen := sets.New[place]()
	for _, e := range all {
		if !e.Serving() {
			continue
		}
		at := place{e.Origin.Node, ipvs.TunnelTag(e.Addr.Addr())}
		if seen.Has(at) {
			return true
		}
		seen.Insert(at)
	}
	return false
}

// delivered returns the endpoints on this node to which tunnelled packets may be delivered. Endpoints that are not
// ready are included, because another node may learn sooner than this node that they have become ready. Of two
// endpoints with the same tunnel tag, the serving endpoint is kept.
func (p *planner) delivered(all Endpoints) (local []netip.AddrPort) {
	tags := sets.New[[4]byte]()
	for _, serving := range [...]bool{true, false} {
		for _, e := range all {
			if tag := ipvs.TunnelTag(e.Addr.Addr()); e.Serving() == serving && !tags.Has(tag) && (p.isLocal(e.Origin) || p.node.isLocal(e.Addr.Addr())) {
				tags.Insert(tag)
				local = append(local, e.Addr)
			}
		}
	}
	return local
}

// directPlanner returns the planner for direct frontends, and makes it on first use. If the Service names no scheduler and
// mh is available, that planner uses mh, which gives a connection the same endpoint on every node.
func (p *planner) directPlanner() *planner {
	if p.direct == nil {
		direct := *p
		scheduler := p.node.Scheduler
		if p.service.Balancing.Scheduler == "" && p.available("mh", "direct connections break if the load balancer moves them to another node") {
			scheduler = "mh"
		}
		direct.forDirect = true
		direct.rules = nil
		direct.chooseSettings(scheduler)
		if direct.rules != nil {
			direct.rules.node = ""
			direct.rules.zone = "" // every node must compute the same weights
		}
		if direct.settings.Flags&ipvs.Persistent != 0 {
			// Under ClientIP affinity, a node sends all of a client's connections to the endpoint of the first one.
			// Each node may see a different first connection, so the hash must not include the source port.
			direct.settings.Flags &^= ipvs.SchedHashPort
		}
		p.direct = &direct
	}
	return p.direct
}

// applyDirect gives a frontend what planDirect decided for its port.
func (p *planner) applyDirect(f *Frontend, d *directPort) {
	f.Receives = d.receives
	f.Delivered = d.delivered
	if !d.sends {
		return
	}
	f.Direct = true
	f.Local = false
	f.Endpoints = d.endpoints
	f.Ramp = p.direct.ramp(d.endpoints)
	f.SteerTo = d.steerTo
	f.SteeredEndpoints = d.steered
	if f.Verdict == Drop {
		f.Verdict = Forward
	}
	p.direct.applySettings(f)
}

// defaultsToMaglev reports whether the Service asks for direct server return and names no scheduler. Its direct frontends
// then get mh, if mh is available.
func (p *planner) defaultsToMaglev() bool {
	return p.service.Balancing.Scheduler == "" && p.service.AsksForDirect()
}

// overridesExternalLocal reports whether externalTrafficPolicy: Local has no effect on the Service's outside clients.
// That is so when every frontend other than the ClusterIPs uses direct server return.
func overridesExternalLocal(service *cluster.Service, plan *Plan) bool {
	return !hasNodePort(service) && !slices.ContainsFunc(plan.Frontends, func(f Frontend) bool { return f.Kind != ClusterIP && !f.Direct })
}

// specialForwarding describes direct server return for the report of `check`. It returns the feature's name, whether
// any frontend uses the feature, and the reasons why frontends that ask for it do not get it.
func (p *Plan) specialForwarding() (name string, inEffect bool, obstacles []string) {
	return "direct server return", slices.ContainsFunc(p.Frontends, func(f Frontend) bool { return f.Direct }), p.NotDirect
}

// TunnelSources lists the source addresses, in one IP family, that tunnelled packets from any node can have. The list
// may hold duplicates.
//
// Over an overlay network, a node sends from an address in its podCIDR. Flannel and others use the first or second address
// of that range, and do not publish which. So if this node has such an address on a device, and no annotation of its Node
// names that address, every other node is assumed to have the corresponding address of its own podCIDR.
func (n *Node) TunnelSources(ipv6 bool) []netip.Addr {
	sources := slices.Concat(n.Object.Addrs, n.Object.Annotated, n.Peers.Sources)
	own := ofFamily(n.Object.PodCIDRs, ipv6)
	for _, pick := range []func(netip.Prefix) netip.Addr{netip.Prefix.Addr, func(p netip.Prefix) netip.Addr { return p.Addr().Next() }} {
		if len(own) > 0 && n.isLocal(pick(own[0])) && !slices.Contains(n.Object.Annotated, pick(own[0])) {
			for _, prefix := range slices.Concat(own, n.Peers.PodCIDRs) {
				sources = append(sources, pick(prefix))
			}
		}
	}
	return slices.DeleteFunc(sources, func(addr netip.Addr) bool { return !addr.IsValid() || addr.Is6() != ipv6 })
}
