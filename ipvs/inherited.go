package ipvs

import (
	"cmp"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// For traffic through a device that has no address of its own, as a pod's often
// has none, the kernel takes the source from any other device. It passes over
// IPv6 addresses that are deprecated and IPv4 addresses of link or host scope, so
// that is how Bind adds them. This file mends those that another proxy bound.

func canBeSource(a nlsock.Address) bool {
	if a.Family == unix.AF_INET {
		return a.Scope < unix.RT_SCOPE_LINK
	}
	return a.Flags&unix.IFA_F_DEPRECATED == 0 && !a.Prefix.Addr().IsLinkLocalUnicast()
}

// deprecate6 deprecates the IPv6 addresses in place. It reads them once for
// each device, and again only after Addresses has seen one that needs it.
func (d *Device) deprecate6(index uint32) error {
	if d.deprecated.Load() == index {
		return nil
	}
	found, err := d.nl.Addresses(index, unix.AF_INET6)
	var b nlsock.Batch
	for _, a := range found {
		if canBeSource(a) {
			b.AddAddress(unix.NLM_F_REPLACE, index, a.Prefix, d.scope4)
		}
	}
	if err = cmp.Or(err, cmp.Or(d.nl.Send(&b)...)); err == nil {
		d.deprecated.Store(index)
	}
	return err
}

// rescope4 gives the IPv4 addresses our scope. A scope cannot be changed in
// place, so this is done only where it matters, and each address is bound anew
// while a route keeps it local.
func (d *Device) rescope4(index uint32) error {
	widerMatters := d.scope4 == unix.RT_SCOPE_HOST || d.suppliesSource4(index)
	if !widerMatters && !d.sawHostScope.Load() {
		return nil
	}
	found, err := d.nl.Addresses(index, unix.AF_INET)
	for _, a := range found {
		if a.Scope != d.scope4 && a.Prefix.IsSingleIP() && (widerMatters || hasHostScope(a)) {
			err = cmp.Or(err, d.rebind4(index, a.Prefix))
		}
	}
	return err
}

func hasHostScope(a nlsock.Address) bool { return a.Scope == unix.RT_SCOPE_HOST }

func (d *Device) rebind4(index uint32, prefix netip.Prefix) error {
	hold := SourceRoute{Addr: prefix.Addr(), Source: prefix.Addr()}
	if err := d.addSourceRoute(hold); err != nil {
		return err
	}
	var b nlsock.Batch
	putDeleteAddress(&b, index, prefix)
	b.AddAddress(unix.NLM_F_CREATE|unix.NLM_F_EXCL, index, prefix, d.scope4)
	// Under --init-only the other proxy may still run, and be quicker.
	errs := d.nl.Send(&b)
	if err := cmp.Or(nlsock.Ignore(errs[0], unix.EADDRNOTAVAIL), nlsock.Ignore(errs[1], unix.EEXIST)); err != nil {
		return err
	}
	return d.writeRoute(unix.RTM_DELROUTE, 0, hold.route())
}

// suppliesSource4 reports whether the kernel falls back on one of the device's
// addresses, which it does if no device with an address was made earlier. A
// broadcast through lo gets its source in the same way.
func (d *Device) suppliesSource4(index uint32) bool {
	broadcast, err := d.lookUp(netip.AddrFrom4([4]byte{255, 255, 255, 255}), loopbackIndex, 0)
	if err != nil || !broadcast.source.IsValid() {
		return false
	}
	holder, err := d.lookUp(broadcast.source, 0, unix.RTM_F_FIB_MATCH)
	return err == nil && (holder.device == index || holder.protocol == routeProtocol)
}
