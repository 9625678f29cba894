package nlsock

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Subscription receives the kernel's notifications. One goroutine may call
// Receive while others call SetFilter and Close.
type Subscription struct {
	file *os.File // in Go's poller, so that Close can wake Receive
	conn syscall.RawConn
	buf  []byte
}

// Subscribe joins multicast groups, given by number (unix.RTNLGRP_LINK) and
// not as a bit mask.
func Subscribe(protocol int, groups ...int) (*Subscription, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, fmt.Errorf("open netlink socket: %w", err)
	}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	for _, group := range groups {
		if err == nil {
			err = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group)
		}
	}
	s := &Subscription{file: os.NewFile(uintptr(fd), "netlink"), buf: make([]byte, readBufferSize)}
	if err == nil {
		s.conn, err = s.file.SyscallConn()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("join netlink groups %v: %w", groups, err)
	}
	return s, nil
}

// SetFilter attaches a classic BPF program, and replaces any earlier program.
// Datagrams that the program drops neither wake Receive nor fill the buffer.
func (s *Subscription) SetFilter(program []unix.SockFilter) error {
	if len(program) == 0 || len(program) > unix.BPF_MAXINSNS {
		return fmt.Errorf("attach netlink filter of %d instructions: %w", len(program), unix.EINVAL)
	}
	var attachErr error
	err := s.conn.Control(func(fd uintptr) {
		attachErr = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
			&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
	})
	if err = errors.Join(err, attachErr); err != nil {
		return fmt.Errorf("attach netlink filter: %w", err)
	}
	return nil
}

// Receive waits for one datagram and calls the function each for every message in it. The payload is valid only during
// that call. After ErrOverflow the Subscription still works, but the caller must read the state afresh. After Close
// the error is os.ErrClosed.
func (s *Subscription) Receive(each func(msgType uint16, payload []byte)) error {
	var data []byte
	var err error
	if s.conn.Read(func(fd uintptr) bool {
		for {
			data, err = receive(int(fd), s.buf, 0)
			if errors.Is(err, ErrOverflow) {
				s.discard(int(fd))
			}
			if !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	}) != nil {
		return os.ErrClosed // no deadline is set, so only Close can make Read fail
	}
	for err == nil && len(data) > 0 {
		var m message
		if m, data, err = cutMessage(data); err == nil {
			each(m.msgType, m.payload)
		}
	}
	return err
}

// discard empties the receive queue after an overflow. The kernel reports the overflow before it delivers the older
// messages (netlink_overrun). The caller would otherwise apply those stale messages to the state that it has just read again.
func (s *Subscription) discard(fd int) {
	for {
		if _, err := receive(fd, s.buf, 0); err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, ErrOverflow) {
			return
		}
	}
}

// Close ends the Subscription and wakes a waiting Receive.
func (s *Subscription) Close() { _ = s.file.Close() }
