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
	// sends is not set if this node forwards in the ordinary way. The rest is then empty.
	sends              bool
	endpoints, steered Endpoints
	steerTo            netip.AddrPort
}

// planDirect takes the first such frontend of a port.
func (p *planner) planDirect(f *Frontend, c choice, clusterIP netip.AddrPort) *directPort {
	ipv6 := f.Key.Addr.Addr().Is6()
	d := &directPort{}
	switch fault := *p.node.TunnelFaults.Of(ipv6); {
	case p.node.DirectForwarding == config.DirectOff:
		return p.notDirect(d, "--direct-forwarding=off forbids it")
	case f.Key.Protocol == ipvs.SCTP:
		return p.notDirect(d, "it is not available for SCTP ports")
	case p.service.InternalLocal:
		return p.notDirect(d, "pods and nodes must be sent to the ClusterIP, and its internalTrafficPolicy is Local")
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
		return p.notDirect(d, "pods and nodes must be sent to the ClusterIP, which is not programmed")
	}

	// Every node must choose alike, so neither hints nor a Local policy count.
	direct := p.directPlanner()
	d.sends = true
	d.steerTo = clusterIP
	d.steered = c.cluster
	d.endpoints = direct.gather(ipv6, f.Port)
	direct.eject(d.endpoints, func(all Endpoints) { direct.judge(all, anywhere, noHints) })
	for i := range d.endpoints {
		// IPVS wraps nothing for an address of this node.
		e := &d.endpoints[i]
		e.Tunnelled = !p.isLocal(e.Origin) && !p.node.isLocal(e.Addr.Addr())
	}
	return d
}

func (p *planner) notDirect(d *directPort, reason string) *directPort {
	if text := "forwarding is not direct: " + reason; !slices.Contains(p.plan.NotDirect, text) {
		p.plan.NotDirect = append(p.plan.NotDirect, text)
	}
	return d
}

// shareATag reports whether a node could not tell two of its serving endpoints apart.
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

// delivered includes the endpoints that are not ready, since another node may be the first to learn that one is.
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

func (p *planner) directPlanner() *planner {
	if p.direct == nil {
		direct := *p
		scheduler := p.node.Scheduler
		if p.service.Balancing.Scheduler == "" && p.available("mh", "direct connections do not outlive the node that they came in by") {
			scheduler = "mh"
		}
		direct.rules = nil
		direct.chooseSettings(scheduler)
		if direct.rules != nil {
			direct.rules.node = ""
			direct.rules.zone = "" // every node must weigh alike
		}
		if direct.settings.Flags&ipvs.Persistent != 0 {
			// A node sends all of a client's connections where it sent the first that it saw.
			direct.settings.Flags &^= ipvs.SchedHashPort
		}
		p.direct = &direct
	}
	return p.direct
}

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

// defaultsToMaglev reports whether the Service's direct frontends get the scheduler mh because the Service names none.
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

// TunnelSources lists the addresses of one family from which this node and the others send by tunnel, some perhaps twice.
//
// Over an overlay, a node sends from an address among its pods'. Flannel and others take the first
// or second of its podCIDR, and say so nowhere. All nodes are taken to do as this one does.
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
