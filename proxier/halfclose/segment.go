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

// A refresh has the client's addresses and ports, and the flag ACK, which changes no state of a
// half-closed connection in IPVS. All else is zero, the data offset too. IPVS does not read that
// field, but conntrack does, and so leaves its entry alone. No TCP stack would accept the segment.
// Our rules know it by those zeros, and drop it once it has passed IPVS.
const (
	ipv4HeaderLen  = 20
	tcpHeaderLen   = 20
	tcpFlagsOffset = 13
	tcpACK         = 0x10
	hopLimit       = 64
)

// refreshPacket returns the IP packet. The kernel fills in IPv4's checksum.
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

// rawSockets holds a socket for each IP family that has needed one. They only send.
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
	// EPERM is a drop by our rules: the destination is no Service's, or the segment has passed IPVS.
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

// Check reports whether this process may send refreshes.
func Check() error {
	fd, err := openRaw(unix.AF_INET)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
