package nlsock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Getsockopt reads a socket option into buffer, for the tables that netlink cannot read.
// The kernel also reads the buffer, so the caller can put a request in it first.
// Package unix has no getsockopt that takes a buffer. The error is a unix.Errno.
func Getsockopt(fd, level, option int, buffer []byte) error {
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
