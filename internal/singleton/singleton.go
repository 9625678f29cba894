// Package singleton keeps two proxies in one network namespace from fighting over its kernel state.
package singleton

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// ErrHeld reports that another ipvs-proxy runs.
var ErrHeld = errors.New("another ipvs-proxy runs in this network namespace")

// An abstract socket belongs to the network namespace, needs no file, and goes with its process.
var address = &net.UnixAddr{Net: "unix", Name: "@ipvs-proxy"}

// Lock takes the namespace for this process until release is called, or fails with ErrHeld.
func Lock() (release func(), err error) {
	listener, err := net.ListenUnix(address.Net, address)
	if errors.Is(err, unix.EADDRINUSE) {
		if Held() {
			return nil, ErrHeld
		}
		// The holder has just left, or is no proxy: any user can take the name.
		if listener, err = net.ListenUnix(address.Net, address); err != nil {
			return func() {}, nil //nolint:nilerr // running unlocked beats letting any user keep the proxy out
		}
	}
	if err != nil {
		return nil, fmt.Errorf("lock the network namespace: %w", err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return func() { _ = listener.Close() }, nil
}

// Held reports whether a process of root's, or of our own user's, has the lock.
func Held() bool {
	_, held := holder()
	return held
}

// holder gives a pid of 0 for a process outside our PID namespace.
func holder() (pid int32, held bool) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, false
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Connect(fd, &unix.SockaddrUnix{Name: address.Name}) != nil {
		return 0, false
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, false
	}
	return peer.Pid, peer.Uid == 0 || int(peer.Uid) == os.Geteuid()
}

// CommandLine returns the arguments and the working folder of the proxy that
// has the lock, if its paths mean to it what they mean to us.
func CommandLine() (args []string, dir string, found bool) {
	pid, held := holder()
	if !held {
		return nil, "", false
	}
	proc := fmt.Sprintf("/proc/%d/", pid)
	line, lineErr := os.ReadFile(proc + "cmdline")
	theirs, theirsErr := os.Stat(proc + "root")
	ours, oursErr := os.Stat("/")
	if errors.Join(lineErr, theirsErr, oursErr) != nil || !os.SameFile(theirs, ours) {
		return nil, "", false
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:], proc + "cwd", true
}

// Acquire waits until no other proxy runs, and takes the lock. It calls waiting
// with each new reason to wait. If ctx ends first, it returns ctx's error.
func Acquire(ctx context.Context, metrics netip.AddrPort, waiting func(reason string)) (release func(), err error) {
	for last := ""; ; {
		release, err := Lock()
		reason := ErrHeld.Error()
		if err == nil {
			mode, err := KubeProxyMode(ctx, metrics)
			if mode == "" && err == nil {
				return release, nil
			}
			release()
			if err != nil {
				return nil, err
			}
			reason = fmt.Sprintf("kube-proxy runs on this node, in %s mode: it answers on %s", mode, metrics)
		} else if !errors.Is(err, ErrHeld) {
			return nil, err
		}
		if reason != last {
			waiting(reason)
		}
		last = reason
		if !wait.Sleep(ctx, 500*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}
