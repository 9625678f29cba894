package controlplane

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
)

// makeTap creates the tap device in the current network namespace, which must be empty.
// The namespace's only route leads to the guest, so neither side can reach another network.
func makeTap() (*os.File, error) {
	tap := &netlink.Tuntap{
		LinkAttrs:  netlink.LinkAttrs{Name: "guest"},
		Mode:       netlink.TUNTAP_MODE_TAP,
		Flags:      netlink.TUNTAP_NO_PI,
		Queues:     1,
		NonPersist: true,
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return nil, fmt.Errorf("make a tap device through /dev/net/tun: %w", err)
	}
	address, err := netlink.ParseAddr(hostAddress.String())
	if err != nil {
		return nil, err
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}
	if err := errors.Join(netlink.AddrAdd(tap, address), netlink.LinkSetUp(tap), netlink.LinkSetUp(loopback)); err != nil {
		return nil, fmt.Errorf("set up the tap device: %w", err)
	}
	return tap.Fds[0], nil
}
