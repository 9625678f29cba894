package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest/wire"
)

// serve runs the host's commands, one at a time. It returns only on failure.
func serve() error {
	if err := errors.Join(
		os.Setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
		os.Setenv("HOME", "/root"),
	); err != nil {
		return err
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return fmt.Errorf("uname: %w", err)
	}
	commands := gob.NewDecoder(port)
	host := &sender{events: gob.NewEncoder(port)}
	if err := host.send(wire.Event{Machine: unix.ByteSliceToString(system.Machine[:])}); err != nil {
		return err
	}
	for {
		var command wire.Command
		if err := commands.Decode(&command); err != nil {
			return fmt.Errorf("read a command: %w", err)
		}
		if err := host.send(wire.Event{Exited: true, Status: run(command, host)}); err != nil {
			return err
		}
	}
}

// openPort waits for the serial port, which the driver announces a moment
// after it has loaded.
func openPort() (*os.File, error) {
	for range 1000 {
		if ports, _ := filepath.Glob("/dev/vport*"); len(ports) > 0 {
			return os.OpenFile(ports[0], os.O_RDWR, 0)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, errors.New("no virtio serial port appeared")
}

func run(command wire.Command, host *sender) (status int) {
	cmd := exec.Command(command.Args[0], command.Args[1:]...)
	cmd.Dir = command.Dir
	cmd.Env = append(os.Environ(), command.Env...)
	cmd.Stdout = writerFunc(func(p []byte) error { return host.send(wire.Event{Stdout: p}) })
	cmd.Stderr = writerFunc(func(p []byte) error { return host.send(wire.Event{Stderr: p}) })
	cmd.WaitDelay = 2 * time.Second // a daemon that the command started may keep the pipes open
	if err := cmd.Run(); cmd.ProcessState == nil {
		fmt.Fprintln(cmd.Stderr, "guest:", err)
		return 127
	}
	if wait, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		return 128 + int(wait.Signal())
	}
	return cmd.ProcessState.ExitCode()
}

// A sender lets a command's two output streams share the port.
type sender struct {
	mu     sync.Mutex
	events *gob.Encoder
}

func (s *sender) send(event wire.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.events.Encode(event)
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) {
	if err := f(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
