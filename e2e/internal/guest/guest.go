// Package guest boots a Linux kernel under QEMU and runs commands in it as root.
//
// The guest sees the host's files at their usual paths, apart from /dev, /proc,
// /run and /sys. It caches what it reads, so build a program before the boot.
// Its writes stay in its own memory, except those below Config.Share.
// An arm64 guest cannot run the host's programs, so it sees Debian's arm64 files
// in /usr/bin, /usr/sbin and /usr/lib.
package guest

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest/wire"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

const (
	bootTimeout  = 3 * time.Minute
	consoleLines = 60
)

// Config describes a guest.
type Config struct {
	// Arch is the guest's architecture. The default is amd64.
	Arch gobuild.Arch
	// Kernel is a Linux series, such as "6.12".
	Kernel string
	// Share is a folder that both sides can write. It also holds the
	// initramfs and the console's log.
	Share string
	// Tap, if not nil, is the other end of the guest's eth0. Without it the
	// guest has no network device.
	Tap *os.File
	// ParallelCPUs emulates each CPU on a thread of its own, as a benchmark
	// wants. QEMU 7.2 can then crash a kernel that is patching its own code,
	// which loading a module does, so tests leave it off.
	ParallelCPUs bool
	// CountInstructions emulates one CPU, whose clock gains a nanosecond for each instruction.
	CountInstructions bool
}

// A Command is a program to run in the guest.
type Command = wire.Command

// A Guest is a running virtual machine. It is not safe for concurrent use.
type Guest struct {
	qemu     *exec.Cmd
	console  string // path of the log
	port     *os.File
	commands *gob.Encoder
	events   *gob.Decoder
}

// Boot fetches what is missing, starts a guest and waits until it is ready.
// The guest ends with Close, with ctx or with this process.
func Boot(ctx context.Context, config Config) (*Guest, error) {
	if runtime.GOARCH != "amd64" {
		return nil, fmt.Errorf("the guest runs this machine's programs on an amd64 kernel, but this machine is %s", runtime.GOARCH)
	}
	config.Arch = cmp.Or(config.Arch, gobuild.AMD64)
	machine := machines[config.Arch]
	if err := fetch.Install(ctx, machine.qemu, fetch.Depmod); err != nil {
		return nil, err
	}
	kernel, err := fetch.DebianKernel(ctx, config.Kernel, config.Arch)
	if err != nil {
		return nil, err
	}
	initramfs, err := writeInitramfs(ctx, kernel, config)
	if err != nil {
		return nil, fmt.Errorf("make the initramfs: %w", err)
	}

	began := time.Now()
	cpu := chooseCPU(config)
	log.Printf("booting Linux %s (%s)", kernel.Release, cpu.description)
	g, err := start(ctx, config, qemuArgs(config, cpu, kernel, initramfs))
	if err != nil {
		return nil, err
	}
	timeout := time.AfterFunc(bootTimeout, func() { _ = g.qemu.Process.Kill() })
	var ready wire.Event
	err = g.events.Decode(&ready)
	if !timeout.Stop() {
		return nil, g.died(ctx, fmt.Sprintf("did not boot within %v", bootTimeout))
	}
	if err != nil {
		return nil, g.died(ctx, "died while booting")
	}
	if ready.Machine != machine.uname {
		g.Close()
		return nil, fmt.Errorf("the guest's kernel runs on %q, want %q", ready.Machine, machine.uname)
	}
	log.Printf("the %s guest is up after %.1fs", ready.Machine, time.Since(began).Seconds())
	return g, nil
}

func start(ctx context.Context, config Config, args []string) (*Guest, error) {
	program, err := machines[config.Arch].qemu.Path()
	if err != nil {
		return nil, err
	}
	console, err := os.Create(filepath.Join(config.Share, "console.log"))
	if err != nil {
		return nil, err
	}
	defer console.Close()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("socketpair: %w", err)
	}
	// Only QEMU keeps the other end of the socket pair open, so a read on our end fails as soon as QEMU dies.
	ours := os.NewFile(uintptr(pair[0]), "port")
	theirs := os.NewFile(uintptr(pair[1]), "port")
	defer theirs.Close()

	qemu := exec.CommandContext(ctx, program, args...)
	qemu.Stdout = console
	qemu.Stderr = console
	qemu.ExtraFiles = []*os.File{portFD - 3: theirs, tapFD - 3: config.Tap}
	qemu.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := qemu.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return &Guest{qemu: qemu, console: console.Name(), port: ours, commands: gob.NewEncoder(ours), events: gob.NewDecoder(ours)}, nil
}

// Run runs a command, streams its output and returns its exit status. An error
// means that the guest is gone, and quotes its console.
func (g *Guest) Run(ctx context.Context, command Command, stdout, stderr io.Writer) (status int, err error) {
	defer context.AfterFunc(ctx, func() { _ = g.qemu.Process.Kill() })()
	name := filepath.Base(command.Args[0])
	if err := g.commands.Encode(command); err != nil {
		return 0, g.died(ctx, "died before it could run "+name)
	}
	for {
		var event wire.Event
		if err := g.events.Decode(&event); err != nil {
			return 0, g.died(ctx, "died while running "+name)
		}
		if event.Exited {
			return event.Status, nil
		}
		out := stdout
		text := event.Stdout
		if len(event.Stderr) > 0 {
			out = stderr
			text = event.Stderr
		}
		if _, err := out.Write(text); err != nil {
			g.Close()
			return 0, fmt.Errorf("pass on the output of %s: %w", name, err)
		}
	}
}

// Close switches the guest off. It may be called more than once.
func (g *Guest) Close() {
	_ = g.qemu.Process.Kill()
	_ = g.qemu.Wait()
	_ = g.port.Close()
}

func (g *Guest) died(ctx context.Context, how string) error {
	g.Close()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	text, err := os.ReadFile(g.console)
	if err != nil {
		return fmt.Errorf("the guest %s, and its console is lost: %w", how, err)
	}
	return fmt.Errorf("the guest %s; its console ends:\n%s", how, process.Tail(string(text), consoleLines))
}
