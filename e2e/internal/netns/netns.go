// Package netns makes network namespaces and runs code in them. They have no
// name in the file system, so they vanish with the last process that uses them.
package netns

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const ownNamespace = "/proc/thread-self/ns/net"

// A Namespace is a network namespace.
type Namespace struct{ file *os.File }

// New makes a namespace that holds only a loopback device, which is down.
func New() (*Namespace, error) {
	ns := &Namespace{}
	err := excursion(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		ns.file, err = os.Open(ownNamespace)
		return err
	})
	if err != nil {
		return nil, err
	}
	return ns, nil
}

// Do calls f inside the namespace. The sockets that f opens and the processes
// that it starts stay there, but goroutines that it starts run outside.
func (ns *Namespace) Do(f func() error) error {
	return excursion(func() error {
		if err := unix.Setns(ns.FD(), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

// FD returns a file descriptor of the namespace, valid until Close.
func (ns *Namespace) FD() int { return int(ns.file.Fd()) }

// Close gives up this process's hold on the namespace.
func (ns *Namespace) Close() error { return ns.file.Close() }

// excursion calls f, which may move its thread to another network namespace, and then moves the thread back.
// Letting the thread exit would be simpler, but its exit would send Pdeathsig to the processes that it started.
func excursion(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(ownNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if isCurrent(home) {
			return
		}
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprintf("a thread is stuck in another network namespace: %v", err))
		}
	}()
	return f()
}

// isCurrent reports whether the calling thread is already in the namespace.
// A process without privileges can then skip the setns call, which would fail.
func isCurrent(namespace *os.File) bool {
	want, wantErr := namespace.Stat()
	got, gotErr := os.Stat(ownNamespace)
	return wantErr == nil && gotErr == nil && os.SameFile(want, got)
}
