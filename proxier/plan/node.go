package plan

import (
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// Options holds the settings that plans depend on.
type Options struct {
	Name      string // of this node
	Scheduler string
	// BindAddress counts as the node's primary address, if it is a global unicast address (not a wildcard, loopback or
	// link-local one).
	BindAddress netip.Addr

	// NodePorts listen on the addresses in NodePortCIDRs and, with NodePortPrimary, on the node's primary addresses. If
	// neither field is set, they listen on all global unicast addresses.
	NodePortCIDRs   []netip.Prefix
	NodePortPrimary bool
	// LocalhostNodePorts has TCP NodePorts listen on 127.0.0.1 too.
	LocalhostNodePorts bool

	DetectLocal   config.DetectLocal
	MasqueradeAll bool
	HealthzPort   uint16
	// OutlierDetection is the default for a Service without that annotation.
	OutlierDetection bool
	DirectForwarding config.DirectForwarding

	IPv6 bool // the kernel can proxy IPv6
}

// NewOptions copies the settings that plans depend on from the configuration.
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

// Node is this node, as far as plans depend on it: the configuration, the Node objects, and the facts that were read from
// the kernel.
//
// A Node is immutable. NewNode and WithFacts are the only ways to make one, and a new fact gives a new Node. So the sync
// loop, the diagnostic dump and the command `check` can share a Node, and Affects can compare the old with the new.
type Node struct {
	Options
	Facts
	// Object is this node's Node object.
	Object cluster.Node
	// Peers describes the other nodes.
	Peers cluster.Peers
	// NodePortAddrs holds the addresses in Local that serve NodePorts.
	NodePortAddrs []netip.Addr
}

// NewNode returns a Node. The object is nil if the cluster has no Node object for this node.
func NewNode(options Options, object *cluster.Node, peers cluster.Peers, facts Facts) *Node {
	node := Node{Options: options, Peers: peers}
	if object != nil {
		node.Object = *object
	}
	if options.BindAddress.IsGlobalUnicast() {
		node.Object.Addrs = slices.Concat([]netip.Addr{options.BindAddress}, node.Object.Addrs)
	}
	return node.WithFacts(facts)
}

// WithFacts returns a copy of n that has other facts. It returns n itself if the facts are the same.
func (n *Node) WithFacts(facts Facts) *Node {
	facts.Local = slices.Compact(slices.SortedFunc(slices.Values(facts.Local), netip.Addr.Compare))
	if facts.equal(&n.Facts) {
		return n
	}
	node := &Node{Options: n.Options, Facts: facts, Object: n.Object, Peers: n.Peers}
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
		// As in kube-proxy, a family with no range in NodePortCIDRs serves NodePorts on all its addresses.
		ranges := ofFamily(n.NodePortCIDRs, addr.Is6())
		return len(ranges) == 0 || anyContains(ranges, addr)
	}
}

// primary returns the Node object's first global unicast address of a family, or the zero Addr. If the Node object has no
// address at all, as when a folder of manifests has no Node, primary returns the lowest such address on the node's devices.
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

// Placement says which device, if any, has a Service address on this node.
type Placement uint8

const (
	// Bound addresses go on kube-ipvs0. Connections to a port that no Service has on such an address are refused.
	Bound Placement = iota
	// Own addresses are on one of this node's devices, and the ports that no Service has stay with the node's own programs.
	Own
	// Elsewhere is for an address that belongs to a node but is on no device
	// here. Binding such an address would cut this node off from the node that owns it.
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
	if before.Object.Zone != after.Object.Zone || before.exposes(service) != after.exposes(service) {
		return true
	}
	for _, ipv6 := range [...]bool{false, true} {
		if before.primary(ipv6) != after.primary(ipv6) || before.Source(ipv6) != after.Source(ipv6) ||
			(service.ExternalLocal || service.Balancing.Direct || !after.exposes(service)) && before.KnowsPods(ipv6) != after.KnowsPods(ipv6) {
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

// movesAnEndpoint reports whether two states of the node disagree on whether an endpoint's address is this node's, another
// node's or no node's. For a host-network endpoint, that decides whether the Service may use a port on which a program of
// the node listens, and which packets go by tunnel.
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

// Source returns the primary address of a family, if that address is on one of this node's devices. Otherwise it returns the
// zero Addr.
func (n *Node) Source(ipv6 bool) netip.Addr {
	if addr := n.primary(ipv6); n.isLocal(addr) {
		return addr
	}
	return netip.Addr{}
}

func hasNodePort(service *cluster.Service) bool {
	return slices.ContainsFunc(service.Ports, func(port cluster.ServicePort) bool { return port.NodePort != 0 })
}

// Pods says how to recognise a pod's packet: by its source address or, if Interface is set, by its incoming interface.
type Pods struct {
	CIDRs           []netip.Prefix
	Interface       string
	InterfacePrefix bool           // Interface is only the start of the name
	NodeCIDRs       []netip.Prefix // the ranges of this node's own pods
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
