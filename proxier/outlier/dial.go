package outlier

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Dial makes a TCP connection and ends it at once.
type Dial func(context.Context, netip.AddrPort) error

// icmpError reports that a SYN was answered by an ICMP error, of any type and code.
type icmpError struct{ from netip.Addr }

func (e icmpError) Error() string { return fmt.Sprint("ICMP error from ", e.from) }

// DialTCP is the Dial that uses real sockets.
//
// connect(2) returns ECONNREFUSED both for a TCP reset and for the ICMP "port unreachable" that policy engines send.
// From Linux 5.8 on, the ICMP error also appears in the socket's error queue, which tells the two apart.
func DialTCP(ctx context.Context, target netip.AddrPort) error {
	// Package net closes its descriptor when the connection fails, so the queue is read from a copy.
	queue := -1
	defer func() { _ = unix.Close(queue) }()
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		controlErr := raw.Control(func(fd uintptr) {
			_ = unix.Close(queue) // the copy of an earlier socket, if the dialer has retried
			queue, err = openErrorQueue(fd, target.Addr().Is6())
		})
		return errors.Join(controlErr, err)
	}}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, target)
	if err == nil {
		_ = conn.Close()
		return nil
	}
	if from, found := icmpSender(queue); found {
		return icmpError{from}
	}
	return err
}

func openErrorQueue(fd uintptr, ipv6 bool) (int, error) {
	level := unix.SOL_IP
	option := unix.IP_RECVERR
	if ipv6 {
		level = unix.SOL_IPV6
		option = unix.IPV6_RECVERR
	}
	if err := unix.SetsockoptInt(int(fd), level, option, 1); err != nil {
		return -1, err
	}
	return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
}

// icmpSender returns who sent the first ICMP error in a socket's error queue.
func icmpSender(fd int) (netip.Addr, bool) {
	control := make([]byte, 128)
	_, length, _, _, err := unix.Recvmsg(fd, make([]byte, 1), control, unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
	if err != nil {
		return netip.Addr{}, false
	}
	_, data, _, err := unix.ParseOneSocketControlMessage(control[:length])
	// The message is a struct sock_extended_err, followed by the sender's socket address.
	const (
		origin  = unsafe.Offsetof(unix.SockExtendedErr{}.Origin)
		sender  = unsafe.Sizeof(unix.SockExtendedErr{})
		sender4 = sender + unsafe.Offsetof(unix.RawSockaddrInet4{}.Addr)
		sender6 = sender + unsafe.Offsetof(unix.RawSockaddrInet6{}.Addr)
	)
	switch {
	case err != nil:
	case len(data) >= int(sender4+net.IPv4len) && data[origin] == unix.SO_EE_ORIGIN_ICMP:
		return netip.AddrFromSlice(data[sender4:][:net.IPv4len])
	case len(data) >= int(sender6+net.IPv6len) && data[origin] == unix.SO_EE_ORIGIN_ICMP6:
		return netip.AddrFromSlice(data[sender6:][:net.IPv6len])
	}
	return netip.Addr{}, false
}
