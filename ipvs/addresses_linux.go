package ipvs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Addresses returns the device's addresses, sorted. It omits link-local IPv6 addresses,
// which the kernel assigns by itself. A missing device has no addresses.
func (d *Device) Addresses() ([]netip.Addr, error) {
	var v4, v6 []nlsock.Address
	index, err := d.index()
	if err == nil {
		v4, err = d.nl.Addresses(index, unix.AF_INET)
	}
	if err == nil {
		v6, err = d.nl.Addresses(index, unix.AF_INET6)
	}
	if errors.Is(err, unix.ENODEV) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list addresses of %s: %w", DeviceName, err)
	}
	if slices.ContainsFunc(v6, canBeSource) {
		d.deprecated.Store(0)
	}
	d.sawHostScope.Store(slices.ContainsFunc(v4, hasHostScope))
	addrs := make([]netip.Addr, 0, len(v4)+len(v6))
	for _, a := range append(v4, v6...) {
		if addr := a.Prefix.Addr(); addr.Is4() || !addr.IsLinkLocalUnicast() {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}

// Bind adds each address to the device as a /32 or /128, and returns one result for each. To keep the kernel from
// choosing these addresses as the source of other traffic, an IPv4 address gets link or host scope, and an IPv6
// address is deprecated. Binding an address twice succeeds. If the device is missing, the result for each valid
// address wraps ENODEV.
func (d *Device) Bind(addrs []netip.Addr) []error {
	if len(addrs) == 0 {
		return nil
	}
	index, indexErr := d.index()
	var b nlsock.Batch
	b.Grow(len(addrs), 48)
	for _, addr := range addrs {
		if err := cmp.Or(validateAddr(addr), indexErr); err != nil {
			b.Reject(err)
			continue
		}
		if addr.IsUnspecified() { // for 0.0.0.0, inet_rtm_newaddr reports success and adds nothing
			b.Reject(errors.New("the address is unspecified"))
			continue
		}
		b.AddAddress(unix.NLM_F_CREATE|unix.NLM_F_EXCL, index, nlsock.HostPrefix(addr), d.scope4)
	}
	errs := d.nl.Send(&b)
	for i, err := range errs {
		if errors.Is(err, unix.EACCES) && addrs[i].Is6() {
			err = fmt.Errorf(`%w; IPv6 is off on the device: run "sysctl -w net.ipv6.conf.%s.disable_ipv6=0" on this node`, err, DeviceName)
		}
		errs[i] = nlsock.Ignore(err, unix.EEXIST)
		if errs[i] != nil {
			errs[i] = fmt.Errorf("bind %s to %s: %w", addrs[i], DeviceName, err)
		}
	}
	return errs
}

// Unbind removes addresses from the device, whatever their prefix length, and returns one result for each.
// It succeeds if the address or the device is already gone.
// If an IPv4 address is bound with several prefix lengths, each call removes only one of them.
func (d *Device) Unbind(addrs []netip.Addr) []error {
	if len(addrs) == 0 {
		return nil
	}
	index, indexErr := d.index()
	var b nlsock.Batch
	for _, addr := range addrs {
		if err := cmp.Or(validateAddr(addr), indexErr); err != nil {
			b.Reject(err)
			continue
		}
		putDeleteAddress(&b, index, nlsock.HostPrefix(addr))
	}
	errs := d.nl.Send(&b)
	widePrefixes := sync.OnceValues(func() (map[netip.Addr]netip.Prefix, error) { return d.widePrefixes6(index) })
	for i, err := range errs {
		// An IPv4 deletion matches any prefix length (inet_rtm_deladdr), but an IPv6 deletion must
		// give the exact length (inet6_addr_del). So if the /128 was not found, look for a shorter prefix.
		if addrs[i].Is6() && errors.Is(err, unix.EADDRNOTAVAIL) {
			var wide map[netip.Addr]netip.Prefix
			if wide, err = widePrefixes(); wide[addrs[i]].IsValid() {
				err = d.deleteAddress(index, wide[addrs[i]])
			}
		}
		// ENXIO: the device has no IPv6 at all.
		errs[i] = nlsock.Ignore(err, unix.EADDRNOTAVAIL, unix.ENODEV, unix.ENXIO)
		if errs[i] != nil {
			errs[i] = fmt.Errorf("unbind %s from %s: %w", addrs[i], DeviceName, err)
		}
	}
	return errs
}

// widePrefixes6 returns the device's IPv6 addresses that are not /128.
func (d *Device) widePrefixes6(index uint32) (map[netip.Addr]netip.Prefix, error) {
	found, err := d.nl.Addresses(index, unix.AF_INET6)
	wide := map[netip.Addr]netip.Prefix{}
	for _, a := range found {
		if !a.Prefix.IsSingleIP() {
			wide[a.Prefix.Addr()] = a.Prefix
		}
	}
	return wide, err
}

func (d *Device) deleteAddress(index uint32, prefix netip.Prefix) error {
	var b nlsock.Batch
	putDeleteAddress(&b, index, prefix)
	return d.nl.Send(&b)[0]
}

func putDeleteAddress(b *nlsock.Batch, index uint32, prefix netip.Prefix) {
	b.BeginAddress(unix.RTM_DELADDR, 0, nlsock.Address{Family: nlsock.AddressFamily(prefix.Addr()), Device: index, Prefix: prefix})
}
