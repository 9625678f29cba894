package ipvs

import (
	"cmp"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// AllowFragments makes the node's own sockets leave "don't fragment" off their
// packets to these bound IPv4 addresses. Such a socket sees lo's MTU, and IPVS
// refuses a packet with that flag that is too large for the real path.
//
// It locks the MTU of the kernel's own local route, so the effect ends with
// the address. An address that is not bound, or has a source route, is left alone.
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
