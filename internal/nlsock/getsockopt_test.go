package nlsock

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestGetsockoptFillsTheBufferOrReturnsTheErrno(t *testing.T) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	buffer := make([]byte, 4)
	if err := Getsockopt(fd, unix.SOL_SOCKET, unix.SO_TYPE, buffer); err != nil || Uint32(buffer) != unix.SOCK_DGRAM {
		t.Errorf("SO_TYPE = %d, %v, want SOCK_DGRAM", Uint32(buffer), err)
	}
	if err := Getsockopt(-1, unix.SOL_SOCKET, unix.SO_TYPE, buffer); !errors.Is(err, unix.EBADF) {
		t.Errorf("without a socket: %v, want EBADF", err)
	}
}
