package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
)

// A Host is a network namespace with an address in each family: a pod, a node
// or the outside client.
type Host struct {
	Name  string
	Addrs Addrs

	node      *Node // the node that the host is or runs on; nil outside the cluster
	namespace *netns.Namespace
	netlink   *netlink.Handle
}

func (h *Host) String() string { return h.Name }

func newHost(name string, addrs Addrs) (*Host, error) {
	namespace, err := netns.New()
	if err != nil {
		return nil, err
	}
	h := &Host{Name: name, Addrs: addrs, namespace: namespace}
	if err := h.Do(func() (err error) { h.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); return err }); err != nil {
		return nil, err
	}
	return h, errors.Join(
		h.setSysctl("net.ipv6.conf.default.accept_dad", "0"), // duplicate address detection delays every address by a second
		h.setSysctl("net.ipv6.conf.default.accept_redirects", "0"),
		h.setSysctl("net.ipv4.conf.default.accept_redirects", "0"),
		h.setSysctl("net.ipv4.conf.all.accept_redirects", "0"),
		h.netlink.LinkSetUp(device("lo")),
	)
}

// Do calls f in the host's network namespace.
func (h *Host) Do(f func() error) error { return h.namespace.Do(f) }

// run runs a shell script on the host, and returns its standard output.
func (h *Host) run(script string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.Command("sh", "-ec", script)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := h.Do(cmd.Run); err != nil {
		return stdout.String(), fmt.Errorf("on %s, %q: %w: %s", h, script, err, stderr.String())
	}
	return stdout.String(), nil
}

func sysctlPath(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }

func (h *Host) setSysctl(name, value string) error {
	return h.Do(func() error { return os.WriteFile(sysctlPath(name), []byte(value+"\n"), 0) })
}

// bringUp gives a device the addresses, with these prefix lengths, and sets the device up.
func (h *Host) bringUp(name string, addrs Addrs, bits4, bits6 int) error {
	link, err := h.netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s on %s: %w", name, h, err)
	}
	return errors.Join(
		h.netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(addrs.V4, bits4))}),
		// Without IFA_F_NODAD the address is tentative until a kernel thread has run, even with accept_dad off.
		// A socket cannot bind to a tentative address.
		h.netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(addrs.V6, bits6)), Flags: unix.IFA_F_NODAD}),
		h.netlink.LinkSetUp(link),
	)
}

// routeVia routes a comma-separated list of prefixes through a neighbour.
func (h *Host) routeVia(prefixes string, gateway Addrs) error {
	for text := range strings.SplitSeq(prefixes, ",") {
		prefix := netip.MustParsePrefix(text)
		via := gateway.V4
		if prefix.Addr().Is6() {
			via = gateway.V6
		}
		if err := h.netlink.RouteAdd(&netlink.Route{Dst: ipNet(prefix), Gw: via.AsSlice()}); err != nil {
			return fmt.Errorf("route %s via %s on %s: %w", prefix, via, h, err)
		}
	}
	return nil
}

// routeOnLink routes the peer's addresses straight to the named device, with no gateway.
func (h *Host) routeOnLink(name string, peer Addrs) error {
	link, err := h.netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s on %s: %w", name, h, err)
	}
	for _, addr := range []netip.Addr{peer.V4, peer.V6} {
		route := &netlink.Route{Dst: ipNet(netip.PrefixFrom(addr, addr.BitLen())), LinkIndex: link.Attrs().Index, Scope: netlink.SCOPE_LINK}
		if err := h.netlink.RouteAdd(route); err != nil {
			return fmt.Errorf("route %s on %s: %w", addr, h, err)
		}
	}
	return nil
}

// cable returns a veth pair whose far end is the host's eth0.
func (h *Host) cable(name string) *netlink.Veth {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	veth := netlink.NewVeth(attrs)
	veth.PeerName = "eth0"
	veth.PeerNamespace = netlink.NsFd(h.namespace.FD())
	return veth
}

func device(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
