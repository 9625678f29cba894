package halfclose

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A refresh is a TCP segment that restarts a connection's timer in IPVS. It has the connection's addresses and ports, and
// the ACK flag. An ACK does not change the state of a half-closed connection in IPVS.
//
// All other fields are zero, including the data offset. IPVS does not read the data offset. Conntrack rejects the
// segment because of it (tcp_error in nf_conntrack_proto_tcp.c), and so does not change its own entry. No TCP stack
// would accept the segment either. Our rules recognise a refresh by the zeros, and drop it after IPVS has seen it.
const (
	ipv4HeaderLen  = 20
	tcpHeaderLen   = 20
	tcpFlagsOffset = 13
	tcpACK         = 0x10
	hopLimit       = 64
)

// refreshPacket builds the IP packet of one refresh. The kernel fills in the IPv4 header's checksum.
func refreshPacket(client, destination netip.AddrPort) []byte {
	tcp := make([]byte, tcpHeaderLen)
	binary.BigEndian.PutUint16(tcp, client.Port())
	binary.BigEndian.PutUint16(tcp[2:], destination.Port())
	tcp[tcpFlagsOffset] = tcpACK

	beforeAddresses := []byte{0x45, 0, 0, ipv4HeaderLen + tcpHeaderLen, 0, 0, 0, 0, hopLimit, unix.IPPROTO_TCP, 0, 0}
	if destination.Addr().Is6() {
		beforeAddresses = []byte{0x60, 0, 0, 0, 0, tcpHeaderLen, unix.IPPROTO_TCP, hopLimit}
	}
	return slices.Concat(beforeAddresses, client.Addr().AsSlice(), destination.Addr().AsSlice(), tcp)
}

// rawSockets holds one send-only raw socket for each IP family, opened on first use.
type rawSockets struct{ byFamily map[int]int }

func (s *rawSockets) send(client, destination netip.AddrPort) error {
	family, to := sockaddr(destination.Addr())
	fd, isOpen := s.byFamily[family]
	if !isOpen {
		var err error
		fd, err = openRaw(family)
		if err != nil {
			return err
		}
		if s.byFamily == nil {
			s.byFamily = map[int]int{}
		}
		s.byFamily[family] = fd
	}
	err := unix.Sendto(fd, refreshPacket(client, destination), 0, to)
	// EPERM means that our rules dropped the segment, as they should: either IPVS has seen it, or its destination is
	// not a Service.
	if err != nil && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("refresh the connection from %s to %s: %w", client, destination, err)
	}
	return nil
}

func (s *rawSockets) close() {
	for _, fd := range s.byFamily {
		_ = unix.Close(fd)
	}
}

func sockaddr(addr netip.Addr) (family int, to unix.Sockaddr) {
	if addr.Is6() {
		return unix.AF_INET6, &unix.SockaddrInet6{Addr: addr.As16()}
	}
	return unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4()}
}

func openRaw(family int) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW)
	switch {
	case errors.Is(err, os.ErrPermission):
		return 0, fmt.Errorf("open a raw socket: %w; give the proxy the NET_RAW capability", err)
	case err != nil:
		return 0, fmt.Errorf("open a raw socket: %w", err)
	}
	return fd, nil
}

// Check returns an error if this process may not open the raw socket that refreshes need.
func Check() error {
	fd, err := openRaw(unix.AF_INET)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
