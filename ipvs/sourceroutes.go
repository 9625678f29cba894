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

// A SourceRoute makes the node's own connections to Addr, a bound address, come
// from Source, a real address of the node. Without one they come from Addr
// itself on every node, which leaves a hashing scheduler nothing to tell apart.
//
// In IPv4 the route goes ahead of the kernel's local route. In IPv6 nothing
// can, so it takes that route's place. Either way it keeps Addr local by
// itself, and so must be removed before Addr is unbound.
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

// SourceRoutes returns the source routes in order. An IPv6 one that has lost
// its effect, because its source left the node or its address was bound anew,
// has the zero Source; RemoveSourceRoutes takes it in that form.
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
	index, _ := d.index() // without the device, none of its routes is ahead of ours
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

// AddSourceRoutes adds routes to bound addresses, and returns one result for
// each. A route that is there already is a success. Of two to one address, the later counts.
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

// RemoveSourceRoutes removes routes, and returns one result for each. A route
// that is gone, or that one with another source has replaced, is a success.
func (d *Device) RemoveSourceRoutes(routes []SourceRoute) []error {
	var v6 []SourceRoute
	var listErr error
	if slices.ContainsFunc(routes, func(r SourceRoute) bool { return r.Addr.Is6() }) {
		// IPv6 deletes a route whatever its source.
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

// restoreRoute6 brings back the kernel's route to addr, if that is bound. Only
// binding it anew does so. Our own route keeps it local meanwhile.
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
