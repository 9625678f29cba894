package plan

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// exposes reports whether this node serves a Service's outside clients. It does unless the node selector leaves it out.
func (n *Node) exposes(service *cluster.Service) bool {
	selector := service.Balancing.NodeSelector
	return selector == nil || selector.Matches(labels.Set(n.Object.Labels))
}

// applyNodeSelector closes a frontend other than a ClusterIP to outside clients, if this node does not expose the Service.
func (p *planner) applyNodeSelector(f *Frontend) {
	f.Unexposed = !p.node.exposes(p.service)
	if f.Unexposed && !p.node.KnowsPods(f.Key.Addr.Addr().Is6()) {
		p.problem("on nodes that do not match node-selector, pods reach only the ClusterIP: pods cannot be told from outside clients until clusterCIDR is set")
	}
}

// InsideRanges lists the source addresses, in one IP family, that are known to be a node's or a pod's.
// Clients with these addresses reach an Unexposed frontend. The list may hold duplicates.
func (n *Node) InsideRanges(ipv6 bool) []netip.Prefix {
	ranges := ofFamily(slices.Concat(n.Pods().CIDRs, n.Object.PodCIDRs, n.Peers.PodCIDRs), ipv6)
	for _, addr := range n.TunnelSources(ipv6) {
		ranges = append(ranges, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return ranges
}
