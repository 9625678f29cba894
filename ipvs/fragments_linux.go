package ipvs

import (
	"cmp"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// AllowFragments stops the node's own sockets from setting "don't fragment" on packets to these bound IPv4 addresses.
// Such a socket sees the large MTU of lo. IPVS refuses a "don't fragment" packet that is
// too large for the path to the real server (ensure_mtu_is_adequate in net/netfilter/ipvs/ip_vs_xmit.c).
//
// AllowFragments locks the MTU of the kernel's local route to each address, so the effect ends when the address is
// unbound. It skips an address that is not bound or whose local route is not the kernel's own, as with a
// [SourceRoute].
func (d *Device) AllowFragments(addrs []netip.Addr) error {
	index, err := d.index()
	if err != nil {
		return err
	}
	var b nlsock.Batch
	for _, addr := range addrs {
		found, err := d.lookUp(addr, 0, unix.RTM_F_FIB_MATCH)
		if err = nlsock.Ignore(err, unix.ENETUNREACH, unix.EHOSTUNREACH); err != nil {
			return fmt.Errorf("find the route to %s: %w", addr, err)
		}
		if found.device == index && found.protocol == unix.RTPROT_KERNEL {
			putRoute(&b, unix.RTM_NEWROUTE, unix.NLM_F_REPLACE, found)
			b.Nest(unix.RTA_METRICS)
			b.Uint32(unix.RTAX_LOCK, 1<<unix.RTAX_MTU)
			b.End()
		}
	}
	if err := cmp.Or(d.nl.Send(&b)...); err != nil {
		return fmt.Errorf("lock the MTU of a route through %s: %w", DeviceName, err)
	}
	return nil
}
