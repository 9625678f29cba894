package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// restWindow is both the time over which CPU at rest is measured and the proxy's syncPeriod
// meanwhile. Every such window therefore holds the same number of audits.
const restWindow = 15 * time.Second

// restPause comes before a window that others are compared with. It keeps the work that follows a start or a change out of that window.
const restPause = 5 * time.Second

// The host's sockets have ports that no Service uses.
const firstSocketPort, hostSockets = 11_000, 15_000

// hostSockets measures the CPU at rest and the time of a change, first without and then beside many UDP sockets of the node.
// A change here is a new Service with a UDP node port, because the proxy must check that port against the node's sockets.
func (t *trial) hostSockets(ctx context.Context) error {
	if err := errors.Join(t.quietWith(restWindow), t.api.Connect(ctx)); err != nil {
		return err
	}
	next := fleet.FirstNodePort
	// addServices adds Services for as long as length lasts, and returns the milliseconds until each answered.
	addServices := func(length time.Duration) (latencies []float64, err error) {
		for began := time.Now(); time.Since(began) < length; time.Sleep(300 * time.Millisecond) {
			took, err := t.timeNewService(ctx, next)
			if err != nil {
				return nil, err
			}
			next++
			latencies = append(latencies, milliseconds(took))
		}
		return latencies, nil
	}

	latencies, err := addServices(3 * time.Second)
	if err := errors.Join(err, t.proxy.settle()); err != nil {
		return err
	}
	t.record(report.NoSocketsChange, latencies...)
	time.Sleep(restPause)
	percent, err := t.proxy.cpuPercent(restWindow)
	if err != nil {
		return err
	}
	t.record(report.NoSocketsCPU, percent)

	closeSockets, err := bindUDPSockets()
	defer closeSockets()
	if err != nil {
		return err
	}
	if percent, err = t.proxy.cpuPercent(restWindow); err != nil {
		return err
	}
	t.record(report.SocketsCPU, percent)
	// The proxy reads the node's sockets every 5 s, so these changes meet at least one reading.
	if latencies, err = addServices(6 * time.Second); err != nil {
		return err
	}
	t.record(report.SocketsChange, slices.Max(latencies))
	return nil
}

// timeNewService returns the time from the start of a Service's creation until its endpoint answers. The slice is written before that.
func (t *trial) timeNewService(ctx context.Context, s fleet.Service) (time.Duration, error) {
	endpoints := t.spareEndpoints(1)
	if err := t.api.CreateSlice(ctx, s, 0, endpoints); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := t.api.CreateService(ctx, s); err != nil {
		return 0, err
	}
	err := t.awaitAnswerFrom(s.Addr(), endpoints)
	return time.Since(began), err
}

// bindUDPSockets binds the host's sockets. The caller must call closeAll even after an error.
func bindUDPSockets() (closeAll func(), err error) {
	var sockets []int
	closeAll = func() {
		for _, fd := range sockets {
			_ = unix.Close(fd) // the socket has no data to lose
		}
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 2 * hostSockets, Max: 2 * hostSockets}); err != nil {
		return closeAll, fmt.Errorf("raise the limit on open files: %w", err)
	}
	for port := firstSocketPort; port < firstSocketPort+hostSockets; port++ {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return closeAll, fmt.Errorf("open a UDP socket: %w", err)
		}
		sockets = append(sockets, fd)
		if err := unix.Bind(fd, &unix.SockaddrInet4{Port: port}); err != nil {
			return closeAll, fmt.Errorf("bind UDP port %d: %w", port, err)
		}
	}
	return closeAll, nil
}
