package host

import (
	"net/netip"

	"github.com/vishvananda/netlink"
)

// IsRoutedPod reports whether an address has a host route, without a gateway, onto a veth or netkit device.
// Calico and Amazon's VPC CNI attach pods that way, with addresses from outside the Node's podCIDRs.
// It returns false if the route or the device cannot be read.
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
