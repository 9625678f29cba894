package main

import (
	"errors"
	"math/bits"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pathCost is what traffic to one target costs, in instructions.
type pathCost struct {
	// connection is the cheapest whole connection, from open to close. It had no interrupt, and no new page to clear.
	connection float64
	// packet is half of the cheapest exchange of one byte each way on an open connection.
	packet float64
	// The means include the work that the kernel does later, in timers and when it frees memory.
	meanConnection, meanExchange float64
}

const (
	// warmUpCalls fill the kernel's caches, and make a flow long enough to be offloaded.
	warmUpCalls = 30
	timedCalls  = 300
)

func (t *trial) costOf(listener int, target netip.AddrPort) (cost pathCost, err error) {
	err = t.client.Do(func() error {
		connections, err := timeCalls(func() error {
			ends, err := connectEnds(listener, target)
			if err != nil {
				return err
			}
			return ends.close()
		})
		if err != nil {
			return err
		}
		ends, err := connectEnds(listener, target)
		if err != nil {
			return err
		}
		exchanges, err := timeCalls(ends.exchange)
		if err := errors.Join(err, ends.close()); err != nil {
			return err
		}
		cost = pathCost{connection: slices.Min(connections), packet: slices.Min(exchanges) / 2, meanConnection: mean(connections), meanExchange: mean(exchanges)}
		return nil
	})
	return cost, err
}

func timeCalls(f func() error) ([]float64, error) {
	costs := make([]float64, warmUpCalls+timedCalls)
	for i := range costs {
		began := time.Now()
		if err := f(); err != nil {
			return nil, err
		}
		costs[i] = float64(time.Since(began))
	}
	return costs[warmUpCalls:], nil
}

func mean(values []float64) float64 {
	var sum float64
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// ends has the two sockets of a connection.
//
// Its system calls are raw, so that Go's runtime does not see them. The runtime's monitor thread otherwise takes a call that
// lasts longer than about 70 µs for a blocked one, and then wakes every 20 µs. On the guest's one CPU that adds about 25,000
// instructions to the mean of a path that is just over that limit, and nothing to a path just under it.
type ends struct{ client, server uintptr }

func connectEnds(listener int, target netip.AddrPort) (ends, error) {
	const flags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	client, _, errno := unix.RawSyscall(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|flags, 0)
	if errno != 0 {
		return ends{}, errno
	}
	to := unix.RawSockaddrInet4{Family: unix.AF_INET, Port: bits.ReverseBytes16(target.Port()), Addr: target.Addr().As4()}
	if _, _, errno := unix.RawSyscall(unix.SYS_CONNECT, client, uintptr(unsafe.Pointer(&to)), unix.SizeofSockaddrInet4); errno != 0 && errno != unix.EINPROGRESS {
		return ends{}, errno
	}
	e := ends{client: client}
	err := whenReady(uintptr(listener), func() (errno unix.Errno) {
		e.server, _, errno = unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, flags, 0, 0)
		return errno
	})
	return e, err
}

// exchange sends one byte each way.
func (e ends) exchange() error {
	return errors.Join(sendByte(e.client, e.server), sendByte(e.server, e.client))
}

func sendByte(from, to uintptr) error {
	var one byte
	if _, _, errno := unix.RawSyscall(unix.SYS_WRITE, from, uintptr(unsafe.Pointer(&one)), 1); errno != 0 {
		return errno
	}
	return whenReady(to, func() unix.Errno {
		_, _, errno := unix.RawSyscall(unix.SYS_READ, to, uintptr(unsafe.Pointer(&one)), 1)
		return errno
	})
}

func (e ends) close() error {
	for _, fd := range [...]uintptr{e.client, e.server} {
		if _, _, errno := unix.RawSyscall(unix.SYS_CLOSE, fd, 0, 0); errno != 0 {
			return errno
		}
	}
	return nil
}

// whenReady makes a non-blocking call. If the call finds nothing to read, whenReady waits until fd is readable and calls again.
// That is rare: on one CPU, a packet has arrived by the time that the call which sent it returns.
func whenReady(fd uintptr, call func() unix.Errno) error {
	errno := call()
	if errno == unix.EAGAIN {
		if err := await(int(fd), unix.POLLIN, 3*time.Second); err != nil {
			return err
		}
		errno = call()
	}
	if errno != 0 {
		return errno
	}
	return nil
}
