package host

import (
	"net/netip"

	"github.com/vishvananda/netlink"
)

// IsRoutedPod reports whether an address has a route of its own onto a link that leads into a pod.
// Calico and Amazon's VPC CNI attach pods that way, with addresses from outside the Node's podCIDRs.
// It says no if the kernel cannot be asked.
func IsRoutedPod(addr netip.Addr) bool {
	routes, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if err != nil || len(routes) != 1 {
		return false
	}
	route := routes[0]
	if route.Dst == nil || route.Gw != nil || route.Via != nil {
		return false
	}
	if ones, _ := route.Dst.Mask.Size(); ones != addr.BitLen() {
		return false
	}
	link, err := netlink.LinkByIndex(route.LinkIndex)
	return err == nil && (link.Type() == "veth" || link.Type() == "netkit")
}
