package plan

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// Options is what plans depend on of the configuration and the kernel.
type Options struct {
	Name      string // of this node
	Scheduler string
	// BindAddress, if it is a real address, goes before those of the Node object.
	BindAddress netip.Addr

	// NodePorts listen on the addresses in NodePortCIDRs and on the primary
	// ones, or with neither on all.
	NodePortCIDRs   []netip.Prefix
	NodePortPrimary bool
	// LocalhostNodePorts has the TCP ones listen on 127.0.0.1 too.
	LocalhostNodePorts bool

	DetectLocal   config.DetectLocal
	MasqueradeAll bool
	HealthzPort   uint16
	// OutlierDetection is for the Services whose annotation does not say.
	OutlierDetection bool
	DirectForwarding config.DirectForwarding

	IPv6 bool // the kernel can proxy IPv6
}

// NewOptions takes from the configuration what plans depend on.
func NewOptions(cfg *config.Config, ipv6 bool) Options {
	return Options{
		Name:               cfg.NodeName,
		Scheduler:          cfg.Scheduler,
		BindAddress:        cfg.BindAddress,
		NodePortCIDRs:      cfg.NodePortCIDRs,
		NodePortPrimary:    cfg.NodePortPrimary,
		LocalhostNodePorts: cfg.LocalhostNodePorts,
		DetectLocal:        cfg.DetectLocal,
		MasqueradeAll:      cfg.MasqueradeAll,
		HealthzPort:        cfg.HealthzAddress.Port(),
		OutlierDetection:   cfg.OutlierDetection,
		DirectForwarding:   cfg.DirectForwarding,
		IPv6:               ipv6,
	}
}

// Node is this node, as far as plans depend on it. Once a plan has been made from it, only a copy may be changed.
type Node struct {
	Options
	// Object is the Node object.
	Object cluster.Node
	// Local holds the addresses on this node's own devices, sorted.
	Local []netip.Addr
	// NodePortAddrs holds those of Local that serve NodePorts.
	NodePortAddrs []netip.Addr
	Peers         cluster.Peers
	Daemons       Daemons
	// MissingSchedulers are those that the kernel is known to lack.
	MissingSchedulers ipvs.SchedulerSet
	// TunnelFaults says why the kernel cannot do direct server return, where that is known.
	TunnelFaults PerFamily[string]
}

// NewNode gathers what is known of this node.
func NewNode(options Options, object *cluster.Node, local []netip.Addr, daemons Daemons, peers cluster.Peers) *Node {
	node := &Node{Options: options, Daemons: daemons, Peers: peers}
	if object != nil {
		node.Object = *object
	}
	if options.BindAddress.IsGlobalUnicast() {
		node.Object.Addrs = slices.Concat([]netip.Addr{options.BindAddress}, node.Object.Addrs)
	}
	node.Local = slices.SortedFunc(slices.Values(local), netip.Addr.Compare)
	node.Local = slices.DeleteFunc(slices.Compact(node.Local), func(addr netip.Addr) bool { return addr == ipvs.TunnelDevice{IPv6: addr.Is6()}.Addr() })
	for _, addr := range node.Local {
		if node.servesNodePorts(addr) {
			node.NodePortAddrs = append(node.NodePortAddrs, addr)
		}
	}
	return node
}

func (n *Node) proxies(addr netip.Addr) bool { return addr.Is4() || n.IPv6 }

func (n *Node) servesNodePorts(addr netip.Addr) bool {
	switch {
	case !addr.IsGlobalUnicast(), !n.proxies(addr):
		return false
	case n.NodePortPrimary:
		return addr == n.primary(addr.Is6()) || anyContains(n.NodePortCIDRs, addr)
	default:
		// As in kube-proxy, a family with no range is not narrowed.
		ranges := ofFamily(n.NodePortCIDRs, addr.Is6())
		return len(ranges) == 0 || anyContains(ranges, addr)
	}
}

// primary returns the Node object's first address of a family. A Node with no
// address at all, as when manifests leave it out, uses its devices' first.
func (n *Node) primary(ipv6 bool) netip.Addr {
	candidates := n.Object.Addrs
	if len(candidates) == 0 {
		candidates = n.Local
	}
	for _, addr := range candidates {
		if addr.Is6() == ipv6 && addr.IsGlobalUnicast() {
			return addr
		}
	}
	return netip.Addr{}
}

// Placement says how packets for a Service address come to be handled here.
type Placement uint8

const (
	// Bound addresses go on kube-ipvs0, and their other ports are refused.
	Bound Placement = iota
	// Own addresses are on one of this node's devices, and keep their other ports.
	Own
	// Elsewhere is for an address that belongs to a node but is on no device
	// here. Binding it would cut this node off from that one.
	Elsewhere
)

func (n *Node) placement(addr netip.Addr, kind Kind) Placement {
	switch {
	case n.isLocal(addr):
		return Own
	case kind != ClusterIP && n.isAnyNodes(addr):
		return Elsewhere
	default:
		return Bound
	}
}

func (n *Node) isLocal(addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(n.Local, addr, netip.Addr.Compare)
	return found
}

func (n *Node) isAnyNodes(addr netip.Addr) bool {
	_, peer := n.Peers.Addrs[addr]
	return peer || slices.Contains(n.Object.Addrs, addr)
}

// Affects reports whether a Service's plan may differ between two states of
// the node. It is much cheaper than planning.
func Affects(before, after *Node, service *cluster.Service, endpointSlices []*cluster.Slice) bool {
	if before.Object.Zone != after.Object.Zone {
		return true
	}
	for _, ipv6 := range [...]bool{false, true} {
		if before.primary(ipv6) != after.primary(ipv6) || before.Source(ipv6) != after.Source(ipv6) ||
			(service.ExternalLocal || service.Balancing.Direct) && before.KnowsPods(ipv6) != after.KnowsPods(ipv6) {
			return true
		}
	}
	if hasNodePort(service) && !slices.Equal(before.NodePortAddrs, after.NodePortAddrs) {
		return true
	}
	moved := func(addr netip.Addr, kind Kind) bool {
		return before.placement(addr, kind) != after.placement(addr, kind) ||
			kind != ClusterIP && before.Peers.Known != after.Peers.Known
	}
	return slices.ContainsFunc(service.ClusterIPs, func(addr netip.Addr) bool { return moved(addr, ClusterIP) }) ||
		slices.ContainsFunc(service.ExternalIPs, func(addr netip.Addr) bool { return moved(addr, ExternalIP) }) ||
		slices.ContainsFunc(service.Ingress, func(in cluster.Ingress) bool { return moved(in.Addr, LoadBalancer) }) ||
		reservesOtherwise(before, after, service) ||
		service.HasExternalAddr() && movesAnEndpoint(before, after, endpointSlices)
}

// movesAnEndpoint reports whether two states of the node disagree on which node has the address of an
// endpoint. For a host-network endpoint, that decides who gets a daemon's port and what goes by tunnel.
func movesAnEndpoint(before, after *Node, endpointSlices []*cluster.Slice) bool {
	for _, slice := range endpointSlices {
		for i := range slice.Endpoints {
			addr := slice.Endpoints[i].Addr
			if before.placement(addr, LoadBalancer) != after.placement(addr, LoadBalancer) {
				return true
			}
		}
	}
	return false
}

// Source returns the primary address of a family, if the node can send from it.
func (n *Node) Source(ipv6 bool) netip.Addr {
	if addr := n.primary(ipv6); n.isLocal(addr) {
		return addr
	}
	return netip.Addr{}
}

func hasNodePort(service *cluster.Service) bool {
	return slices.ContainsFunc(service.Ports, func(port cluster.ServicePort) bool { return port.NodePort != 0 })
}

// Pods tells a pod's packets from others, by source or else by the interface that they came in on.
type Pods struct {
	CIDRs           []netip.Prefix
	Interface       string
	InterfacePrefix bool           // Interface is only the start of the name
	NodeCIDRs       []netip.Prefix // those of this node
}

// Pods says how the rules are to tell pods from other clients.
func (n *Node) Pods() Pods {
	switch detect := n.DetectLocal; detect.Mode {
	case config.ClusterCIDR:
		return Pods{CIDRs: detect.ClusterCIDRs, NodeCIDRs: n.Object.PodCIDRs}
	case config.NodeCIDR:
		return Pods{CIDRs: n.Object.PodCIDRs, NodeCIDRs: n.Object.PodCIDRs}
	default:
		return Pods{Interface: detect.Interface, InterfacePrefix: detect.Mode == config.InterfaceNamePrefix}
	}
}

// KnowsPods reports whether the rules can tell this node's pods from outside clients, in one family.
func (n *Node) KnowsPods(ipv6 bool) bool {
	pods := n.Pods()
	inFamily := func(p netip.Prefix) bool { return p.Addr().Is6() == ipv6 }
	return pods.Interface != "" || slices.ContainsFunc(pods.CIDRs, inFamily) || slices.ContainsFunc(pods.NodeCIDRs, inFamily)
}

func ofFamily(prefixes []netip.Prefix, ipv6 bool) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return p.Addr().Is6() != ipv6 })
}

func anyContains(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}
