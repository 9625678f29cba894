package source

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// setUserTimeout sets TCP_USER_TIMEOUT, so that a dead connection also ends while it has unacknowledged data.
// Linux sends no keepalives in that state (tcp_keepalive_timer in net/ipv4/tcp_timer.c).
func setUserTimeout(conn syscall.RawConn) error {
	var err error
	controlErr := conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int((probeAfter + probeTimeout).Milliseconds()))
	})
	return cmp.Or(controlErr, err)
}
