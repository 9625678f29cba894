package ipvs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// A SourceRoute sets the source address of the node's own connections to Addr, an address on kube-ipvs0.
// Source is a real address of the node. Without the route, the source is Addr itself on every node,
// so a hashing scheduler cannot tell the nodes apart.
//
// In IPv4 the route is inserted ahead of the kernel's local route. IPv6 allows no route ahead of the kernel's, so
// there the route replaces the kernel's route. In both families the route alone keeps Addr local, so the route must be
// removed before Addr is unbound.
type SourceRoute struct{ Addr, Source netip.Addr }

func (r SourceRoute) String() string {
	if !r.Source.IsValid() {
		return fmt.Sprintf("route to %s without effect", r.Addr)
	}
	return fmt.Sprintf("route to %s from %s", r.Addr, r.Source)
}

func (r SourceRoute) route() route {
	return route{protocol: routeProtocol, device: loopbackIndex, addr: r.Addr, source: r.Source}
}

// SourceRoutes returns the source routes, sorted. An IPv6 route stops working when its source leaves the node or its
// address is bound again. Such a route is returned with a zero Source, and RemoveSourceRoutes accepts the route in
// that form.
func (d *Device) SourceRoutes() ([]SourceRoute, error) {
	v4, err4 := d.sourceRoutes(unix.AF_INET)
	v6, err6 := d.sourceRoutes(unix.AF_INET6)
	if err := cmp.Or(err4, err6); err != nil {
		return nil, fmt.Errorf("list source routes: %w", err)
	}
	return slices.SortedFunc(slices.Values(append(v4, v6...)), func(a, b SourceRoute) int {
		return cmp.Or(a.Addr.Compare(b.Addr), a.Source.Compare(b.Source))
	}), nil
}

func (d *Device) sourceRoutes(family uint8) ([]SourceRoute, error) {
	found, err := d.ourRoutes(family)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	index, _ := d.index() // 0 if the device is missing, and then no route of the device can hide ours
	routes := make([]SourceRoute, len(found))
	for i, r := range found {
		routes[i] = SourceRoute{Addr: r.addr, Source: r.source}
		if family == unix.AF_INET6 {
			if first, err := d.lookUp(r.addr, 0, unix.RTM_F_FIB_MATCH); err == nil && first.device == index {
				routes[i].Source = netip.Addr{}
			}
		}
	}
	return routes, nil
}

// AddSourceRoutes adds routes to bound addresses, and returns one result for each. Adding an existing
// route succeeds. If two routes have the same Addr, the route that was added later is used.
func (d *Device) AddSourceRoutes(routes []SourceRoute) []error {
	errs := make([]error, len(routes))
	for i, r := range routes {
		if err := d.addSourceRoute(r); err != nil {
			errs[i] = fmt.Errorf("add the route to %s from %s: %w", r.Addr, r.Source, err)
		}
	}
	return errs
}

func (d *Device) addSourceRoute(r SourceRoute) error {
	if err := cmp.Or(validateAddr(r.Addr), validateAddr(r.Source)); err != nil {
		return err
	}
	if r.Addr.Is4() != r.Source.Is4() {
		return errors.New("the addresses are of different families")
	}
	if r.Addr.Is4() {
		return nlsock.Ignore(d.writeRoute(unix.RTM_NEWROUTE, unix.NLM_F_CREATE, r.route()), unix.EEXIST)
	}

	index, err := d.index()
	if err != nil {
		return err
	}
	var b nlsock.Batch
	b.BeginAddress(unix.RTM_GETADDR, 0, nlsock.Address{Family: unix.AF_INET6, Device: index, Prefix: netip.PrefixFrom(r.Addr, 0)})
	if err := d.nl.Query(&b, nil); err != nil {
		return fmt.Errorf("find the address on %s: %w", DeviceName, err)
	}
	if err := d.awaitRoute(r.Addr, func(route) bool { return true }); err != nil {
		return err
	}
	if err := d.writeRoute(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, r.route()); err != nil {
		return err
	}
	return nlsock.Ignore(d.writeRoute(unix.RTM_DELROUTE, 0, route{protocol: unix.RTPROT_KERNEL, device: index, addr: r.Addr}), unix.ESRCH)
}

// RemoveSourceRoutes removes routes, and returns one result for each. It succeeds for a route
// that is already gone, or that was replaced by a route with another source.
func (d *Device) RemoveSourceRoutes(routes []SourceRoute) []error {
	var v6 []SourceRoute
	var listErr error
	if slices.ContainsFunc(routes, func(r SourceRoute) bool { return r.Addr.Is6() }) {
		// An IPv6 deletion ignores the route's source (ip6_route_del). List the routes first, to compare the source here.
		v6, listErr = d.sourceRoutes(unix.AF_INET6)
	}
	errs := make([]error, len(routes))
	for i, r := range routes {
		err := validateAddr(r.Addr)
		switch {
		case err != nil:
		case r.Addr.Is4():
			err = d.writeRoute(unix.RTM_DELROUTE, 0, r.route())
		case slices.Contains(v6, r) || slices.Contains(v6, SourceRoute{Addr: r.Addr}):
			if err = d.restoreRoute6(r.Addr); err == nil {
				err = d.writeRoute(unix.RTM_DELROUTE, 0, SourceRoute{Addr: r.Addr}.route())
			}
		default:
			err = listErr
		}
		if err = nlsock.Ignore(err, unix.ESRCH); err != nil {
			errs[i] = fmt.Errorf("remove the %s: %w", r, err)
		}
	}
	return errs
}

// restoreRoute6 restores the kernel's local route to addr, if addr is bound. The only way to do that is to unbind
// the address and bind it again. Our source route keeps the address local in between.
func (d *Device) restoreRoute6(addr netip.Addr) error {
	index, err := d.index()
	if err != nil {
		return nlsock.Ignore(err, unix.ENODEV)
	}
	if err := d.deleteAddress(index, nlsock.HostPrefix(addr)); err != nil {
		return nlsock.Ignore(err, unix.EADDRNOTAVAIL, unix.ENXIO)
	}
	if err := d.Bind([]netip.Addr{addr})[0]; err != nil {
		return err
	}
	return d.awaitRoute(addr, func(r route) bool { return r.protocol != routeProtocol })
}

// ClearSourceRoutes removes all source routes.
func (d *Device) ClearSourceRoutes() error {
	routes, err := d.SourceRoutes()
	return errors.Join(append(d.RemoveSourceRoutes(routes), err)...)
}
