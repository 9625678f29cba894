package source

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// taintToBeDeleted is how the cluster autoscaler announces a node's removal.
const taintToBeDeleted = "ToBeDeletedByClusterAutoscaler"

func convertNode(in *corev1.Node) *cluster.Node {
	var bad problems
	out := &cluster.Node{
		Labels:    in.Labels,
		Zone:      in.Labels[corev1.LabelTopologyZone],
		Addrs:     nodeAddrs(in, &bad),
		Annotated: annotatedAddrs(in, slices.Concat(addressAnnotations, overlayAnnotations)),
		Leaving: in.DeletionTimestamp != nil ||
			slices.ContainsFunc(in.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == taintToBeDeleted }),
	}
	cidrs := in.Spec.PodCIDRs
	if len(cidrs) == 0 && in.Spec.PodCIDR != "" {
		cidrs = []string{in.Spec.PodCIDR}
	}
	for _, text := range cidrs {
		if prefix, ok := bad.prefix("podCIDR", text); ok {
			out.PodCIDRs = append(out.PodCIDRs, prefix)
		}
	}
	if port := in.Status.DaemonEndpoints.KubeletEndpoint.Port; port != 0 {
		out.KubeletPort, _ = bad.port("kubelet port", port)
	}
	out.Problems = bad
	return out
}

// nodeAddrs returns the Node's internal addresses, followed by its external addresses. Unlike a Service's
// address, a Node's address may be a loopback address, as in some single-node clusters.
func nodeAddrs(in *corev1.Node, bad *problems) []netip.Addr {
	var addrs []netip.Addr
	seen := sets.Set[netip.Addr]{}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, entry := range in.Status.Addresses {
			if entry.Type != kind {
				continue
			}
			if addr, ok := parseAddr(entry.Address); !ok || addr.IsUnspecified() {
				bad.addf("%s %.64q is not the IP address of a host", kind, entry.Address)
			} else if !seen.Has(addr) {
				seen.Insert(addr)
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// addressAnnotations are the annotations in which the kubelet and network plugins record a node's addresses.
// The Node's status may lack these addresses, for example the address of the device that carries pod traffic.
var addressAnnotations = []string{
	"alpha.kubernetes.io/provided-node-ip",
	"flannel.alpha.coreos.com/public-ip", "flannel.alpha.coreos.com/public-ipv6",
	"projectcalico.org/IPv4Address", "projectcalico.org/IPv6Address",
}

// overlayAnnotations are where network plugins record the address from which a node itself reaches other nodes' pods.
var overlayAnnotations = []string{
	"projectcalico.org/IPv4IPIPTunnelAddr", "projectcalico.org/IPv4VXLANTunnelAddr", "projectcalico.org/IPv6VXLANTunnelAddr",
	"projectcalico.org/IPv4WireguardInterfaceAddr", "projectcalico.org/IPv6WireguardInterfaceAddr",
	"network.cilium.io/ipv4-cilium-host", "network.cilium.io/ipv6-cilium-host",
}

// peerAddrs returns another node's IP addresses from its status and from addressAnnotations, but not from
// overlayAnnotations. The list may hold duplicates.
func peerAddrs(in *corev1.Node) (addrs []netip.Addr) {
	for _, entry := range in.Status.Addresses {
		addrs = appendHost(addrs, entry.Address) // an entry of type Hostname may hold an IP address too
	}
	return append(addrs, annotatedAddrs(in, addressAnnotations)...)
}

func annotatedAddrs(in *corev1.Node, keys []string) (addrs []netip.Addr) {
	for _, key := range keys {
		for _, text := range items(in.Annotations[key]) {
			addrs = appendHost(addrs, text)
		}
	}
	return addrs
}

// appendHost appends the IP address in text, without any prefix length. It skips text that does not parse, and the
// unspecified address.
func appendHost(addrs []netip.Addr, text string) []netip.Addr {
	text, _, _ = strings.Cut(text, "/")
	if addr, ok := parseAddr(text); ok && !addr.IsUnspecified() {
		return append(addrs, addr)
	}
	return addrs
}
