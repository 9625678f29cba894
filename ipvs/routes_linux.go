package ipvs

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

const (
	// routeProtocol is the protocol number that marks our routes. No routing daemon has registered this number.
	routeProtocol = 151
	// loopbackIndex is the index of lo in every network namespace. Our routes go through lo because
	// kube-ipvs0 is down, and IPv6 refuses a route through a device that is down (fib6_nh_init).
	loopbackIndex = 1
)

// route is a route to one address. The routes that we write are in the local table, but a decoded route may be in any table.
type route struct {
	kind, protocol, table uint8
	device                uint32
	addr, source          netip.Addr
}

func beginRoute(b *nlsock.Batch, msgType, flags uint16, header unix.RtMsg) {
	b.Begin(msgType, flags, (&nl.RtMsg{RtMsg: header}).Serialize())
}

func putRoute(b *nlsock.Batch, msgType, flags uint16, r route) {
	beginRoute(b, msgType, flags, unix.RtMsg{
		Family: nlsock.AddressFamily(r.addr), Dst_len: uint8(r.addr.BitLen()),
		Table: unix.RT_TABLE_LOCAL, Protocol: r.protocol, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL,
	})
	b.Addr(unix.RTA_DST, r.addr)
	b.Uint32(unix.RTA_OIF, r.device)
	if r.source.IsValid() {
		b.Addr(unix.RTA_PREFSRC, r.source)
	}
}

func decodeRoute(payload []byte) (route, error) {
	if len(payload) < unix.SizeofRtMsg {
		return route{}, nlsock.ErrMalformed
	}
	header := nl.DeserializeRtMsg(payload)
	attrs := payload[unix.SizeofRtMsg:]
	r := route{kind: header.Type, protocol: header.Protocol, table: header.Table, device: nlsock.Uint32(nlsock.Find(attrs, unix.RTA_OIF))}
	r.addr, _ = netip.AddrFromSlice(nlsock.Find(attrs, unix.RTA_DST))
	r.source, _ = netip.AddrFromSlice(nlsock.Find(attrs, unix.RTA_PREFSRC))
	return r, nil
}

func (d *Device) writeRoute(msgType, flags uint16, r route) error {
	var b nlsock.Batch
	putRoute(&b, msgType, flags, r)
	return d.nl.Send(&b)[0]
}

// ourRoutes lists one family's routes in the local table that have the protocol number routeProtocol.
func (d *Device) ourRoutes(family uint8) ([]route, error) {
	var b nlsock.Batch
	beginRoute(&b, unix.RTM_GETROUTE, unix.NLM_F_DUMP, unix.RtMsg{Family: family, Table: unix.RT_TABLE_LOCAL, Protocol: routeProtocol})
	routes, err := nlsock.Collect(d.nl, &b, decodeRoute)
	// Filter again here. Before Linux 4.20 the kernel ignores the request's table and protocol.
	// A kernel without IPv6 answers a request for IPv6 with the routes of other families.
	return slices.DeleteFunc(routes, func(r route) bool {
		return !r.addr.IsValid() || nlsock.AddressFamily(r.addr) != family || r.table != unix.RT_TABLE_LOCAL || r.protocol != routeProtocol
	}), nlsock.Ignore(err, unix.ENOENT) // ENOENT: the local table does not exist until it gets its first route
}

// lookUp returns the route that the node would use to reach addr. A device other than 0 forces
// the outgoing device. With the flag RTM_F_FIB_MATCH, the result is the matching entry of the routing table.
func (d *Device) lookUp(addr netip.Addr, device uint32, flags uint32) (found route, err error) {
	var b nlsock.Batch
	beginRoute(&b, unix.RTM_GETROUTE, 0, unix.RtMsg{Family: nlsock.AddressFamily(addr), Dst_len: uint8(addr.BitLen()), Flags: flags})
	b.Addr(unix.RTA_DST, addr)
	if device != 0 {
		b.Uint32(unix.RTA_OIF, device)
	}
	err = d.nl.Query(&b, func(_ uint16, payload []byte) (err error) {
		found, err = decodeRoute(payload)
		return err
	})
	return found, err
}

// awaitRoute waits until addr has a local route that wanted accepts, and fails after nlsock.Timeout. The kernel adds
// an IPv6 address's route in the background, a moment after the address itself (addrconf_dad_work).
func (d *Device) awaitRoute(addr netip.Addr, wanted func(route) bool) error {
	for deadline := time.Now().Add(nlsock.Timeout); ; time.Sleep(5 * time.Millisecond) {
		r, err := d.lookUp(addr, 0, unix.RTM_F_FIB_MATCH)
		if err == nil && r.kind == unix.RTN_LOCAL && wanted(r) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("wait for the kernel's local route: %w", cmp.Or(err, os.ErrDeadlineExceeded))
		}
	}
}
