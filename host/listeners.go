package host

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// A Listener is one address of a socket that takes new clients.
type Listener struct {
	// Addr is never IPv4-mapped. For a socket that listens on all addresses, Addr is the family's unspecified address.
	Addr     netip.AddrPort
	Protocol ipvs.Protocol
	// UID is the user who made the socket, and Inode its number under /proc/PID/fd.
	UID, Inode uint32
	// Tunnel is set for the UDP socket of a tunnel in the kernel, such as WireGuard or VXLAN.
	Tunnel bool
}

// CheckListeners returns the reason why the kernel cannot list its sockets, or nil. It makes the kernel load the modules for that.
func CheckListeners() error {
	// No socket has port 0, so the answers are empty.
	_, err := Listeners([]PortRange{{Protocol: ipvs.TCP}, {Protocol: ipvs.UDP}, {Protocol: ipvs.SCTP}})
	return err
}

// UnreadError reports the protocols whose sockets could not all be listed.
type UnreadError struct {
	Protocols []ipvs.Protocol
	Err       error // the first failure
}

func (e *UnreadError) Error() string { return e.Err.Error() }
func (e *UnreadError) Unwrap() error { return e.Err }

// Listeners returns the listening TCP and SCTP sockets, and the UDP sockets that are bound and not
// connected. A dual-stack socket is listed for both families. If a protocol cannot be read,
// Listeners returns the other protocols' sockets together with an [UnreadError].
//
// Listeners asks only about the given ports, which must be sorted and must not overlap. If there are many ranges, it may
// also return sockets on the ports between them. It does not ask about a protocol that has no range.
//
// The kernel filters by port and by state, so established TCP connections cost nothing. It does visit every UDP socket.
// The request does not make the kernel load the module sctp.
func Listeners(ports []PortRange) ([]Listener, error) {
	nl := nlsock.NewForShortDumps(unix.NETLINK_SOCK_DIAG)
	defer nl.Close()
	var all []Listener
	var unread UnreadError
	for _, protocol := range []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP} {
		ranges := slices.DeleteFunc(slices.Clone(ports), func(r PortRange) bool { return r.Protocol != protocol })
		if len(ranges) == 0 {
			continue
		}
		filter := portFilter(joinNearest(ranges))
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			err := nl.Query(listenersRequest(family, protocol, filter), func(_ uint16, payload []byte) error {
				found, err := decodeListener(payload, protocol)
				all = append(all, found...)
				return err
			})
			if errors.Is(err, unix.ENOENT) {
				if protocol == ipvs.SCTP {
					break // the module sctp is not loaded, so no SCTP socket exists
				}
				err = fmt.Errorf("the kernel has no module %s_diag (%w)", strings.ToLower(protocol.String()), err)
			}
			if err != nil {
				unread.Protocols = append(unread.Protocols, protocol)
				unread.Err = cmp.Or(unread.Err, fmt.Errorf("list %s sockets: %w", protocol, err))
			}
		}
	}
	if unread.Err != nil {
		return all, &unread
	}
	return all, nil
}

// From <linux/inet_diag.h>.
const (
	sizeofInetDiagReqV2 = 56
	offReqStates        = 4

	sizeofInetDiagMsg = 72
	offSport          = 4
	offSrc            = 8
	offUID            = 64
	offInode          = 68

	inetDiagSKV6Only = 11
	inetDiagLocals   = 12
	inetDiagSockopt  = 22

	sockoptMulticastLoop = 1 << 4 // mc_loop, in the first byte of struct inet_diag_sockopt

	sizeofSockaddrStorage = 128
)

func listenersRequest(family uint8, protocol ipvs.Protocol, filter []byte) *nlsock.Batch {
	state := unix.BPF_TCP_LISTEN
	if protocol == ipvs.UDP {
		state = unix.BPF_TCP_CLOSE // the state of an unconnected UDP socket; a connected socket is "established"
	}
	header := make([]byte, sizeofInetDiagReqV2)
	header[0] = family
	header[1] = uint8(protocol)
	binary.NativeEndian.PutUint32(header[offReqStates:], 1<<state)
	var b nlsock.Batch
	b.Begin(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, header)
	b.Bytes(inetDiagReqBytecode, filter)
	return &b
}

func decodeListener(payload []byte, protocol ipvs.Protocol) ([]Listener, error) {
	if len(payload) < sizeofInetDiagMsg {
		return nil, nlsock.ErrMalformed
	}
	attrs := payload[sizeofInetDiagMsg:]
	addrs := []netip.Addr{listenerAddress(uint16(payload[0]), payload[offSrc:], payload[offSrc:])}
	// An SCTP socket may be bound to several addresses.
	if locals := nlsock.Find(attrs, inetDiagLocals); len(locals) > 0 && len(locals)%sizeofSockaddrStorage == 0 {
		addrs = nil
		for sockaddr := range slices.Chunk(locals, sizeofSockaddrStorage) {
			addrs = append(addrs, listenerAddress(nlsock.Uint16(sockaddr), sockaddr[4:], sockaddr[8:]))
		}
	}
	if slices.Contains(addrs, netip.IPv6Unspecified()) && nlsock.Uint8(nlsock.Find(attrs, inetDiagSKV6Only)) == 0 {
		addrs = append(addrs, netip.IPv4Unspecified())
	}
	// The kernel has no flag for the socket of a tunnel. But setup_udp_tunnel_sock turns multicast loopback off,
	// and an ordinary client leaves it on. Linux 5.10 and later report that option.
	options := nlsock.Find(attrs, inetDiagSockopt)
	tunnel := protocol == ipvs.UDP && len(options) > 0 && options[0]&sockoptMulticastLoop == 0
	found := make([]Listener, len(addrs))
	for i, addr := range addrs {
		found[i] = Listener{
			Addr:     netip.AddrPortFrom(addr, nlsock.BigUint16(payload[offSport:])),
			Protocol: protocol,
			UID:      nlsock.Uint32(payload[offUID:]),
			Inode:    nlsock.Uint32(payload[offInode:]),
			Tunnel:   tunnel,
		}
	}
	return found, nil
}

// listenerAddress decodes an address from the start of ipv4 or of ipv6, depending on the family.
func listenerAddress(family uint16, ipv4, ipv6 []byte) netip.Addr {
	if family == unix.AF_INET {
		return netip.AddrFrom4([4]byte(ipv4))
	}
	return netip.AddrFrom16([16]byte(ipv6)).Unmap()
}
