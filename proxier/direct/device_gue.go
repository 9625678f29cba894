package direct

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// fouModule holds the kernel's sockets for GUE, and has a generic netlink family of the same name.
const fouModule = "fou"

// From <linux/fou.h>.
const (
	fouGenlVersion = 1

	fouCmdAdd = 1
	fouCmdDel = 2
	fouCmdGet = 3

	fouAttrPort     = 1
	fouAttrAF       = 2
	fouAttrType     = 4
	fouAttrLocalV4  = 6
	fouAttrLocalV6  = 7
	fouAttrPeerV4   = 8
	fouAttrPeerV6   = 9
	fouAttrPeerPort = 10

	fouEncapGUE = 2
)

// loadFOU loads the module fou, which a request for its generic netlink family does not load.
// It asks for a network device named "fou", and the kernel then tries the module of that name
// (dev_load in net/core/dev_ioctl.c). This needs CAP_SYS_MODULE, which none of our other modules needs.
func loadFOU() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if request, err := unix.NewIfreq(fouModule); err == nil {
		_ = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request) // always fails, because no device has that name
	}
	if _, err = netlink.GenlFamilyGet(fouModule); errors.Is(err, unix.ENOENT) {
		return fmt.Errorf(`the kernel lacks the module %s, or this process may not load it: run "modprobe %[1]s" on this node`, fouModule)
	}
	return err
}

// checkPort fails if GUE's UDP port cannot be bound on the wildcard address. If our own socket exists, the port is ours.
func (d Device) checkPort() error {
	if d.fou(fouCmdGet) == nil {
		return nil
	}
	network := "udp4"
	if d.IPv6 {
		network = "udp6"
	}
	conn, err := net.ListenUDP(network, &net.UDPAddr{Port: int(ipvs.GUE.Port)})
	if err != nil {
		return fmt.Errorf("GUE needs its port: %w", err)
	}
	return conn.Close()
}

// fou adds, deletes or gets the kernel's GUE socket for this device.
// The socket's local and remote addresses are both d.Addr, like the ends of the device.
func (d Device) fou(cmd uint8) error {
	family, err := netlink.GenlFamilyGet(fouModule)
	if err != nil {
		return fmt.Errorf("find the module %s: %w", fouModule, err)
	}
	var b nlsock.Batch
	b.BeginGeneric(family.ID, cmd, fouGenlVersion, 0)
	b.Uint8(fouAttrAF, nlsock.AddressFamily(d.Addr()))
	b.Uint8(fouAttrType, fouEncapGUE)
	b.BigUint16(fouAttrPort, ipvs.GUE.Port)
	b.BigUint16(fouAttrPeerPort, ipvs.GUE.Port)
	local := uint16(fouAttrLocalV4)
	peer := uint16(fouAttrPeerV4)
	if d.IPv6 {
		local = fouAttrLocalV6
		peer = fouAttrPeerV6
	}
	b.Addr(local, d.Addr())
	b.Addr(peer, d.Addr())

	nl := nlsock.New(unix.NETLINK_GENERIC)
	defer nl.Close()
	if err := nl.Query(&b, nil); err != nil {
		return fmt.Errorf("UDP port %d for GUE: %w", ipvs.GUE.Port, err)
	}
	return nil
}
