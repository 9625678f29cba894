package direct

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A Device is the network device that unwraps the packets that other nodes' IPVS has tunnelled, in one IP family.
//
// The tunnel's local and remote ends are both Addr, which no network routes. The device therefore
// receives a packet only after a rule has rewritten the outer source and destination to Addr.
// All other tunnelled packets still go to tunl0.
type Device struct {
	IPv6 bool
	GUE  bool // packets arrive wrapped in GUE instead of IP in IP
}

// Name returns the device's name. The name starts with "kube-ipvs", because CNIs
// skip such devices when they look for the node's address.
func (d Device) Name() string {
	if d.IPv6 {
		return "kube-ipvs-tun6"
	}
	return "kube-ipvs-tun4"
}

// Addr returns the device's address, which is also the local and the remote end of its tunnel.
func (d Device) Addr() netip.Addr { return ipvs.TunnelEnd(d.IPv6) }

// Modules names the kernel modules that the device needs.
func (d Device) Modules() []string {
	modules := []string{"ipip"}
	if d.IPv6 {
		modules[0] = "ip6_tunnel"
	}
	if d.GUE {
		modules = append(modules, fouModule)
	}
	return modules
}

// Check loads the modules that the device needs, and fails if a module is missing. With d.GUE, it also fails if another
// program has GUE's UDP port. Loading the driver adds a device tunl0 or ip6tnl0 to every network namespace. That device
// stays down.
func (d Device) Check() error {
	// Ask for a tunnel that carries ICMP, which cannot be created. EINVAL proves that the driver is there,
	// because the driver's own check returns it (ipip_tunnel_validate and ip6_tnl_validate).
	err := nlsock.Ignore(netlink.LinkAdd(d.link(unix.IPPROTO_ICMP)), unix.EINVAL)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("the kernel lacks the module %s", d.Modules()[0])
	}
	if err == nil && d.GUE {
		err = loadFOU()
	}
	if err == nil && d.GUE {
		err = d.checkPort()
	}
	return err
}

// link describes the device to the netlink library. The protocol is that of the inner packets; 0 allows any.
func (d Device) link(protocol uint8) netlink.Link {
	attrs := netlink.NewLinkAttrs()
	end := d.Addr().AsSlice()
	attrs.Name = d.Name()
	if d.IPv6 {
		const allowLocalRemote = 0x40 // IP6_TNL_F_ALLOW_LOCAL_REMOTE
		return &netlink.Ip6tnl{LinkAttrs: attrs, Local: end, Remote: end, Proto: protocol, Flags: allowLocalRemote}
	}
	return &netlink.Iptun{LinkAttrs: attrs, Local: end, Remote: end, Proto: protocol, PMtuDisc: 1}
}

// Intact reports whether Ensure would change nothing.
func (d Device) Intact() (bool, error) {
	next, err := d.nextStep()
	if err != nil {
		return false, fmt.Errorf("read %s: %w", d.Name(), err)
	}
	return next == nil, nil
}

// Ensure creates or repairs the device, and sets the sysctls that the device needs.
func (d Device) Ensure() error {
	const steps = 8
	for range steps {
		next, err := d.nextStep()
		if err == nil && next != nil {
			err = next()
		}
		if err != nil {
			return fmt.Errorf("set up %s: %w", d.Name(), err)
		} else if next == nil {
			return nil
		}
	}
	return fmt.Errorf("set up %s: another program keeps changing it", d.Name())
}

// nextStep compares the device with the wanted state, and returns a function that
// repairs the first difference. It returns nil if there is no difference.
func (d Device) nextStep() (func() error, error) {
	link, err := d.find()
	switch {
	case err != nil:
		return nil, err
	case link == nil:
		return func() error { return netlink.LinkAdd(d.link(0)) }, nil
	case !d.hasOurEnds(link):
		return func() error { return netlink.LinkDel(link) }, nil
	case link.Attrs().RawFlags&unix.IFF_UP == 0:
		return func() error { return netlink.LinkSetUp(link) }, nil
	}

	// IPv4 needs loose reverse-path filtering (2). The kernel uses the higher of the device's value and
	// the value for all devices (IN_DEV_RPFILTER), so 0 would not overrule a strict (1) node.
	path := "/proc/sys/net/ipv4/conf/" + d.Name() + "/rp_filter"
	want := "2\n"
	if d.IPv6 {
		path = "/proc/sys/net/ipv6/conf/" + d.Name() + "/disable_ipv6"
		want = "0\n"
	}
	if have, err := os.ReadFile(path); err != nil || string(have) != want {
		return func() error { return os.WriteFile(sysctl.WritePath("/", path), []byte(want), 0) }, nil
	}

	if !schedulesICMP() {
		return startSchedulingICMP, nil
	}

	nl := nlsock.New(unix.NETLINK_ROUTE)
	index := uint32(link.Attrs().Index)
	defer nl.Close()
	addrs, err := nl.Addresses(index, nlsock.AddressFamily(d.Addr()))
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(addrs, func(a nlsock.Address) bool { return a.Prefix.Addr() == d.Addr() }) {
		return func() error { return d.addAddress(index) }, nil
	}
	if d.GUE {
		if err := d.fou(fouCmdGet); errors.Is(err, unix.ESRCH) {
			return func() error { return d.fou(fouCmdAdd) }, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// find returns the device, or nil if the device does not exist.
func (d Device) find() (netlink.Link, error) {
	link, err := netlink.LinkByName(d.Name())
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	return link, err
}

func (d Device) hasOurEnds(link netlink.Link) bool {
	switch end := d.Addr().AsSlice(); link := link.(type) {
	case *netlink.Iptun:
		return link.Local.Equal(end) && link.Remote.Equal(end)
	case *netlink.Ip6tnl:
		return link.Local.Equal(end) && link.Remote.Equal(end)
	default:
		return false
	}
}

func (d Device) addAddress(index uint32) error {
	nl := nlsock.New(unix.NETLINK_ROUTE)
	defer nl.Close()
	var b nlsock.Batch
	b.AddAddress(unix.NLM_F_CREATE, index, nlsock.HostPrefix(d.Addr()), unix.RT_SCOPE_LINK)
	return nl.Send(&b)[0]
}

// Delete removes the device and its GUE socket, if they exist. With the last device of either family, it also turns
// schedule_icmp off. When the device is already gone, Delete looks for a leftover socket only if d.GUE is set.
func (d Device) Delete() error {
	link, err := d.find()
	// A request to a module that is not loaded would start modprobe, so look in /sys first.
	if _, notLoaded := os.Stat("/sys/module/" + fouModule); err == nil && (link != nil || d.GUE && notLoaded == nil) {
		err = nlsock.Ignore(d.fou(fouCmdDel), unix.EINVAL, unix.ENOENT) // EINVAL: no such socket; ENOENT: no such module
	}
	if err == nil && link != nil {
		err = d.stopSchedulingICMP()
	}
	if err == nil && link != nil {
		err = netlink.LinkDel(link)
	}
	if err != nil {
		return fmt.Errorf("delete %s: %w", d.Name(), err)
	}
	return nil
}
