package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
)

// prepareNode makes this network namespace the node. It refuses a namespace that is in use.
// A namespace counts as unused only while its loopback device is down.
func prepareNode() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return fmt.Errorf("find the loopback device: %w", err)
	}
	if lo.Attrs().Flags&net.FlagUp != 0 {
		return fmt.Errorf("this network namespace is in use; unset %s", folderVariable)
	}
	return netlink.LinkSetUp(lo)
}

// newPod makes a network namespace, and cables it to the node on the nth /24 of podRange.
func newPod(name string, n byte) (*pod, error) {
	namespace, err := netns.New()
	if err != nil {
		return nil, err
	}
	subnet := podRange.Addr().As4()
	subnet[2] = n
	gateway := netip.AddrFrom4(subnet).Next()
	p := &pod{name: name, addr: gateway.Next(), namespace: namespace}

	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	cable := netlink.NewVeth(attrs)
	cable.PeerName = "eth0"
	cable.PeerNamespace = netlink.NsFd(namespace.FD())
	if err := netlink.LinkAdd(cable); err != nil {
		return nil, fmt.Errorf("make a veth pair for %s: %w", name, err)
	}
	err = errors.Join(bringUp(name, gateway), namespace.Do(p.plugIn))
	if err != nil {
		return nil, fmt.Errorf("connect %s: %w", name, err)
	}
	return p, nil
}

// plugIn must be called in the pod's namespace.
func (p *pod) plugIn() error {
	if err := bringUp("eth0", p.addr); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{Gw: p.addr.Prev().AsSlice()})
}

func onLink(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(24, 32)}}
}

func bringUp(device string, addr netip.Addr) error {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return err
	}
	if err := netlink.AddrAdd(link, onLink(addr)); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}
