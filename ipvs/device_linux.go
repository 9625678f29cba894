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
// looks the interface up by name, so a Device still works after the interface was re-created.
type Device struct {
	nl *nlsock.Client
	// deprecated is the interface's index once all its IPv6 addresses are known to be deprecated, and 0 otherwise.
	deprecated atomic.Uint32
	// scope4 is the scope in which IPv4 addresses are bound.
	scope4 uint8
	// sawHostScope is set if the last call of Addresses saw an IPv4 address of host scope.
	// Under arp_ignore=3 the node answers no ARP request for such an address.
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

// Check returns nil if the device could be created. It may load the dummy module.
// It fails with os.ErrPermission without CAP_NET_ADMIN, and with errors.ErrUnsupported without the driver.
func (d *Device) Check() error {
	// Ask for a device with an all-zero MAC address, which cannot be created. EADDRNOTAVAIL proves
	// that the driver is there, because the driver's own check returns it (dummy_validate in drivers/net/dummy.c).
	invalid := &netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Name: "dummy%d", HardwareAddr: make([]byte, 6)}}
	if err := nlsock.Ignore(netlink.LinkAdd(invalid), unix.EADDRNOTAVAIL); err != nil {
		return fmt.Errorf("check for dummy interfaces: %w", err)
	}
	return nil
}

// Ensure creates the device if it is missing, and does not bring it up. On an existing device, Ensure keeps the
// addresses from being the source of other traffic. It deprecates the IPv6 addresses, and changes the scope of the
// IPv4 /32 addresses where their scope does harm (see rescope4).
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

// enableIPv6 turns IPv6 on for the device, on a node that uses IPv6 but disables it on new devices.
// A failure must not stop IPv4, so it is ignored here. Bind then fails for each IPv6 address.
func enableIPv6() {
	const path = "/proc/sys/net/ipv6/conf/" + DeviceName + "/disable_ipv6"
	if disabled, err := os.ReadFile(path); err == nil && string(disabled) != "0\n" && NodeHasIPv6(os.DirFS("/")) {
		_ = os.WriteFile(sysctl.WritePath("/", path), []byte("0"), 0)
	}
}

// NodeHasIPv6 reports whether a device other than lo and kube-ipvs0 has an IPv6 address. It reads proc/net/if_inet6 below root.
func NodeHasIPv6(root fs.FS) bool {
	addresses, _ := fs.ReadFile(root, "proc/net/if_inet6") // missing in a kernel without IPv6
	for line := range strings.Lines(string(addresses)) {
		const name = 5 // the column of the device's name
		if fields := strings.Fields(line); len(fields) > name && fields[name] != "lo" && fields[name] != DeviceName {
			return true
		}
	}
	return false
}

// Delete removes the device with its addresses, and every [SourceRoute]. A missing device is no error.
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

// index returns the device's interface index, or ENODEV. Every Bind and Unbind calls it, so it must be cheap.
// netlink.LinkByName is not cheap, because its request makes the kernel add up the device's statistics.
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
