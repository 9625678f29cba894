package netfilter

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// uplinks are the devices on which a source address from the pods' ranges does not prove that a packet comes from a pod of this node.
// The pods' ranges are Pods.CIDRs and Pods.NodeCIDRs. A device is in at most one of the three lists.
type uplinks struct {
	// names are the devices that face the outside, as findUplinks defines it.
	names []string
	// toOtherPods have a route through a gateway to pods, as an overlay's device does, and no direct route to this node's pods.
	toOtherPods []string
	// toAllPods have a direct route to this node's pods. They also have a route through a gateway, to pods or to the outside.
	toAllPods []string
}

func (u uplinks) equal(other uplinks) bool {
	return slices.Equal(u.names, other.names) &&
		slices.Equal(u.toOtherPods, other.toOtherPods) && slices.Equal(u.toAllPods, other.toAllPods)
}

// deviceSet holds the indexes of devices.
type deviceSet map[int]bool

// defaultRouted are addresses that are reserved for examples, so that only the default route leads to them.
var defaultRouted = []netip.Addr{netip.MustParseAddr("203.0.113.255"), netip.MustParseAddr("3fff::")}

// findUplinks sets r.uplinks from the node's addresses and routes. There are no uplinks if Pods.Interface identifies the pods.
//
// A device faces the outside in each of these cases:
//   - It has the default route, and is not lo.
//   - It holds one of Config.Addrs that is outside the pods' ranges.
//   - It has a route whose gateway and destination are both outside the pods' ranges, and no direct route to this node's pods.
//
// Only r's family counts if knowsPods is true. Otherwise the addresses and routes of both families count.
func (r *Ruleset) findUplinks() error {
	if r.config.Pods.Interface != "" {
		r.uplinks = uplinks{}
		return nil
	}
	outside := deviceSet{}
	if err := r.addDevicesOf(outside, defaultRouted); err != nil {
		return err
	}
	delete(outside, nft.LoopbackIndex)
	if err := r.addDevicesOf(outside, r.config.Addrs); err != nil {
		return err
	}
	routed, err := r.readRoutes()
	if err != nil {
		return err
	}
	for index := range routed.viaOutside {
		outside[index] = outside[index] || !routed.toOwnPods[index]
	}

	var found uplinks
	for _, index := range slices.Collect(maps.Keys(union(outside, routed.viaOutside, routed.viaPods))) {
		link, err := netlink.LinkByIndex(index)
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			continue
		} else if err != nil {
			return fmt.Errorf("find the name of device %d: %w", index, err)
		}
		switch name := link.Attrs().Name; {
		case outside[index]:
			found.names = append(found.names, name)
		case routed.toOwnPods[index]:
			found.toAllPods = append(found.toAllPods, name)
		default:
			found.toOtherPods = append(found.toOtherPods, name)
		}
	}
	slices.Sort(found.names)
	slices.Sort(found.toAllPods)
	slices.Sort(found.toOtherPods)
	r.uplinks = found
	return nil
}

func union(sets ...deviceSet) deviceSet {
	all := deviceSet{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

// uplinksChanged reports whether the node's uplinks now differ from r.uplinks.
func (r *Ruleset) uplinksChanged() (bool, error) {
	now := *r
	if err := now.findUplinks(); err != nil {
		return false, err
	}
	return !now.uplinks.equal(r.uplinks), nil
}

// knowsPods reports whether the Config names the pods' interface, or a range of pods in this family.
func (r *Ruleset) knowsPods() bool { return len(r.FromInside()) > 0 }

// withinPods reports whether all of a prefix lies in one of the pods' ranges.
func (r *Ruleset) withinPods(prefix netip.Prefix) bool {
	return within(r.config.Pods.CIDRs, prefix) || within(r.config.Pods.NodeCIDRs, prefix)
}

func within(ranges []netip.Prefix, prefix netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(outer netip.Prefix) bool { return outer.Bits() <= prefix.Bits() && outer.Contains(prefix.Addr()) })
}

// addDevicesOf adds to devices each device that the kernel routes one of addrs through. For an address of the node,
// that is the device that holds the address. addDevicesOf skips an address in the pods' ranges, and an address without a route.
func (r *Ruleset) addDevicesOf(devices deviceSet, addrs []netip.Addr) error {
	for _, addr := range addrs {
		// An address of the other family counts only if this family has no range of pods. Then devices alone tell pods from other clients.
		if nft.FamilyOf(addr) != r.Family && r.knowsPods() || r.withinPods(netip.PrefixFrom(addr, addr.BitLen())) {
			continue
		}
		routes, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
		// These are the answers for no route, and for the types unreachable, prohibit and blackhole.
		if errno, _ := errors.AsType[unix.Errno](err); slices.Contains([]unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}, errno) {
			continue
		} else if err != nil {
			return fmt.Errorf("find the device of the route to %s: %w", addr, err)
		}
		for _, route := range routes {
			for _, hop := range hopsOf(route) {
				devices[hop.LinkIndex] = true
			}
		}
	}
	return nil
}

// routedDevices groups devices by their unicast routes, in any routing table. A device can be in several groups.
type routedDevices struct {
	toOwnPods  deviceSet // a direct route (without a gateway) into this node's podCIDRs
	viaPods    deviceSet // a route into the pods' ranges through a gateway
	viaOutside deviceSet // a route whose gateway and destination are both outside the pods' ranges
}

func (r *Ruleset) readRoutes() (routedDevices, error) {
	// Under strict checking the kernel filters by type, which leaves out the local route of each Service address.
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return routedDevices{}, fmt.Errorf("list the routes: %w", err)
	}
	defer handle.Close()
	if err := handle.SetStrictCheck(true); err != nil {
		return routedDevices{}, fmt.Errorf("list the routes: %w", err)
	}

	knowsPods := r.knowsPods()
	addressFamilies := []int{unix.AF_INET, unix.AF_INET6}
	if knowsPods {
		addressFamilies = []int{int(r.Number)} // netfilter numbers the families as sockets do
	}
	found := routedDevices{toOwnPods: deviceSet{}, viaPods: deviceSet{}, viaOutside: deviceSet{}}
	note := func(route netlink.Route) bool {
		for _, hop := range hopsOf(route) {
			switch {
			case hop.Gw == nil && hop.Via == nil:
				if within(r.config.Pods.NodeCIDRs, destinationOf(route)) {
					found.toOwnPods[hop.LinkIndex] = true
				}
			case knowsPods && r.withinPods(destinationOf(route)):
				found.viaPods[hop.LinkIndex] = true
			case knowsPods && r.withinPods(gatewayOf(hop)):
				// A pod is the gateway, as for a VPN. The clients behind that pod have no address from the pods' ranges.
			default:
				found.viaOutside[hop.LinkIndex] = true
			}
		}
		return true
	}
	for _, addressFamily := range addressFamilies {
		unicast := &netlink.Route{Table: unix.RT_TABLE_UNSPEC, Type: unix.RTN_UNICAST}
		err := handle.RouteListFilteredIter(addressFamily, unicast, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE, note)
		// An interrupted dump is used as it is. A CNI adds a route for every pod, so on a busy node every dump would be interrupted.
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return routedDevices{}, fmt.Errorf("list the routes: %w", err)
		}
	}
	return found, nil
}

// gatewayOf returns a hop's gateway as a prefix of one address.
func gatewayOf(hop *netlink.NexthopInfo) netip.Prefix {
	gateway := hop.Gw
	if via, ok := hop.Via.(*netlink.Via); ok {
		gateway = via.Addr
	}
	addr, _ := netip.AddrFromSlice(gateway) // an invalid value lies in no range
	return netip.PrefixFrom(addr, addr.BitLen())
}

func destinationOf(route netlink.Route) netip.Prefix {
	prefix, _ := netip.ParsePrefix(route.Dst.String()) // an invalid value lies in no range
	return prefix
}

// hopsOf returns the next hops that name a device.
func hopsOf(route netlink.Route) []*netlink.NexthopInfo {
	hops := append([]*netlink.NexthopInfo{{LinkIndex: route.LinkIndex, Gw: route.Gw, Via: route.Via}}, route.MultiPath...)
	return slices.DeleteFunc(hops, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == 0 })
}
