// Package process runs a daemon in a network namespace, with its output in a file.
package process

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
)

// A Process is a started program. It is killed if this process dies.
type Process struct {
	cmd      *exec.Cmd
	logPath  string
	logStart int64
	done     chan struct{}
}

// Start starts cmd in ns, and appends its output to the file at logPath.
func Start(ns *netns.Namespace, cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	before, err := log.Stat()
	if err != nil {
		return nil, err
	}
	cmd.Stdout = log
	cmd.Stderr = log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := ns.Do(cmd.Start); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: logPath, logStart: before.Size(), done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(p.done)
	}()
	return p, nil
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// State returns how the process ended, or nil while it runs.
func (p *Process) State() *os.ProcessState {
	select {
	case <-p.done:
		return p.cmd.ProcessState
	default:
		return nil
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process and its children at once, and waits for it.
func (p *Process) Kill() {
	if p.State() == nil {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	}
	<-p.done
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return fmt.Sprintf("(no output: %v)", err)
	}
	return string(text[p.logStart:])
}

// Tail returns the last n lines of text.
func Tail(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
