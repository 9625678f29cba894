package ipvs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/sysctl"
)

// DeviceName is kube-proxy's name for the device. CNIs look for it to learn
// that IPVS is in use.
const DeviceName = "kube-ipvs0"

// A Device is the dummy interface that makes virtual servers' addresses local,
// so that their packets reach IPVS. It is safe for concurrent use. Each call
// finds the interface by name, and so follows one that was re-created.
type Device struct {
	nl *nlsock.Client
	// deprecated is the index of the interface whose IPv6 addresses are known to be deprecated.
	deprecated atomic.Uint32
	// scope4 is the scope in which IPv4 addresses are bound.
	scope4 uint8
	// sawHostScope is set if Addresses has seen an IPv4 address of host scope, which answers no ARP under arp_ignore=3.
	sawHostScope atomic.Bool
}

// NewDevice returns a handle on the device, which need not exist.
func NewDevice() *Device {
	return &Device{nl: nlsock.New(unix.NETLINK_ROUTE), scope4: unix.RT_SCOPE_LINK}
}

// UseHostScope gives the IPv4 addresses host scope in place of link scope, so that under
// arp_ignore=3 the node answers no ARP for them. Call it before any other method.
func (d *Device) UseHostScope() { d.scope4 = unix.RT_SCOPE_HOST }

// Close releases the handle's sockets and leaves the device as it is.
func (d *Device) Close() { d.nl.Close() }

// Check reports whether the device could be created. It may load the dummy
// module, and fails with os.ErrPermission without CAP_NET_ADMIN or with
// errors.ErrUnsupported without the driver.
func (d *Device) Check() error {
	// Only the dummy driver itself refuses an all-zero MAC address this way.
	invalid := &netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Name: "dummy%d", HardwareAddr: make([]byte, 6)}}
	if err := nlsock.Ignore(netlink.LinkAdd(invalid), unix.EADDRNOTAVAIL); err != nil {
		return fmt.Errorf("check for dummy interfaces: %w", err)
	}
	return nil
}

// Ensure creates the device if it is missing, and leaves it down. An existing
// device stays, and its addresses are kept from being the source of other traffic.
func (d *Device) Ensure() error {
	index, err := d.index()
	if errors.Is(err, unix.ENODEV) {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = DeviceName
		if err = nlsock.Ignore(netlink.LinkAdd(&netlink.Dummy{LinkAttrs: attrs}), unix.EEXIST); err == nil {
			index, err = d.index()
		}
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", DeviceName, err)
	}
	enableIPv6()
	if err := errors.Join(d.rescope4(index), d.deprecate6(index)); err != nil {
		return fmt.Errorf("keep the addresses of %s from being the source of other traffic: %w", DeviceName, err)
	}
	return nil
}

// enableIPv6 is for a node that has IPv6, but whose new devices get none. A
// failure must not stop IPv4: Bind reports it for each IPv6 address.
func enableIPv6() {
	const path = "/proc/sys/net/ipv6/conf/" + DeviceName + "/disable_ipv6"
	if disabled, err := os.ReadFile(path); err == nil && string(disabled) != "0\n" && NodeHasIPv6(os.DirFS("/")) {
		_ = os.WriteFile(sysctl.WritePath("/", path), []byte("0"), 0)
	}
}

// NodeHasIPv6 reports whether a device other than lo and ours has an IPv6 address, by the /proc under root.
func NodeHasIPv6(root fs.FS) bool {
	addresses, _ := fs.ReadFile(root, "proc/net/if_inet6") // missing in a kernel without IPv6
	for line := range strings.Lines(string(addresses)) {
		const name = 5 // the column
		if fields := strings.Fields(line); len(fields) > name && fields[name] != "lo" && fields[name] != DeviceName {
			return true
		}
	}
	return false
}

// Delete removes the device with its addresses and source routes. A missing device is no error.
func (d *Device) Delete() error {
	index, err := d.index()
	if err == nil {
		err = netlink.LinkDel(&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Index: int(index)}})
	}
	if nlsock.Ignore(err, unix.ENODEV) != nil {
		return fmt.Errorf("delete %s: %w", DeviceName, err)
	}
	return d.ClearSourceRoutes()
}

// index returns the device's interface index, or ENODEV. Every write asks, and
// netlink.LinkByName would have the kernel add up the device's statistics.
func (d *Device) index() (uint32, error) {
	const (
		offIfiIndex          = 4      // in struct ifinfomsg
		rtextFilterSkipStats = 1 << 3 // from <linux/rtnetlink.h>
	)
	var b nlsock.Batch
	b.Begin(unix.RTM_GETLINK, 0, make([]byte, unix.SizeofIfInfomsg))
	b.String(unix.IFLA_IFNAME, DeviceName)
	b.Uint32(unix.IFLA_EXT_MASK, rtextFilterSkipStats)
	var index uint32
	err := d.nl.Query(&b, func(_ uint16, payload []byte) error {
		index = nlsock.Uint32(nlsock.Skip(payload, offIfiIndex))
		return nil
	})
	if err == nil && index == 0 {
		err = nlsock.ErrMalformed
	}
	return index, err
}
