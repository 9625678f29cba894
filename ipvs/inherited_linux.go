package ipvs

import (
	"cmp"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// A pod's device often has no address. For traffic through such a device, the kernel picks the source
// address from any other device, which could be kube-ipvs0. The kernel skips IPv4 addresses of link or host
// scope (inet_select_addr), and avoids deprecated IPv6 addresses (ipv6_get_saddr_eval).
// Bind adds addresses in those forms. This file converts the addresses that another proxy has bound.

// canBeSource reports whether the kernel could pick the address as the source of traffic through another device.
func canBeSource(a nlsock.Address) bool {
	if a.Family == unix.AF_INET {
		return a.Scope < unix.RT_SCOPE_LINK
	}
	return a.Flags&unix.IFA_F_DEPRECATED == 0 && !a.Prefix.Addr().IsLinkLocalUnicast()
}

// deprecate6 marks the device's IPv6 addresses as deprecated, without unbinding them. After one success it does
// nothing until the device is re-created, or until Addresses sees an address that is not deprecated.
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

// rescope4 changes the scope of the device's IPv4 /32 addresses to d.scope4. The kernel cannot change a scope in place
// (inet_rtm_newaddr), so each address must be unbound and bound again. That is done only where the old scope does
// harm. A wider scope does harm if we want host scope, or if the kernel takes source addresses from the device. Host
// scope does harm if we want link scope, because it can stop ARP replies.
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

// rebind4 unbinds an address and binds it again with the scope d.scope4. A temporary route keeps the address local in
// between.
func (d *Device) rebind4(index uint32, prefix netip.Prefix) error {
	hold := SourceRoute{Addr: prefix.Addr(), Source: prefix.Addr()}
	if err := d.addSourceRoute(hold); err != nil {
		return err
	}
	var b nlsock.Batch
	putDeleteAddress(&b, index, prefix)
	b.AddAddress(unix.NLM_F_CREATE|unix.NLM_F_EXCL, index, prefix, d.scope4)
	// Under --init-only the other proxy may still be running, and may unbind or bind the address before we do.
	errs := d.nl.Send(&b)
	if err := cmp.Or(nlsock.Ignore(errs[0], unix.EADDRNOTAVAIL), nlsock.Ignore(errs[1], unix.EEXIST)); err != nil {
		return err
	}
	return d.writeRoute(unix.RTM_DELROUTE, 0, hold.route())
}

// suppliesSource4 reports whether the kernel uses an address of this device as the source for devices without
// an address. The kernel does that if no older device has an address (inet_select_addr).
// To find out, suppliesSource4 looks up a broadcast through lo, whose source is chosen in the same way.
func (d *Device) suppliesSource4(index uint32) bool {
	broadcast, err := d.lookUp(netip.AddrFrom4([4]byte{255, 255, 255, 255}), loopbackIndex, 0)
	if err != nil || !broadcast.source.IsValid() {
		return false
	}
	holder, err := d.lookUp(broadcast.source, 0, unix.RTM_F_FIB_MATCH)
	return err == nil && (holder.device == index || holder.protocol == routeProtocol)
}
