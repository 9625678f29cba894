package rig

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// A Proxy is a proxy process on a node.
type Proxy struct {
	node    *Node
	spec    proxySpec
	process *process.Process
	ready   bool // whether Sync waits for it
}

// Start makes sure that a proxy with these options runs on the node and has
// caught up. One that already runs with the same options is kept, and any other
// is stopped first.
func (s *Scenario) Start(node *Node, options ...Option) {
	s.t.Helper()
	if p := node.proxy; p != nil && p.ready && p.process.State() == nil && reflect.DeepEqual(p.spec, newProxySpec(options)) {
		s.ran = append(s.ran, p)
		return
	}
	s.Launch(node, options...)
	s.WaitReady(node)
}

// Launch replaces the node's proxy with a new one, and does not wait for it.
func (s *Scenario) Launch(node *Node, options ...Option) {
	s.t.Helper()
	if node.proxy != nil {
		s.Stop(node)
	}
	p := &Proxy{node: node, spec: newProxySpec(options)}
	cmd, err := p.spec.command(node)
	s.check(err)
	s.launches++
	p.process, err = process.Start(node.namespace, cmd, filepath.Join(workDir, fmt.Sprintf("proxy-%d.log", s.launches)))
	s.check(err)
	node.proxy, s.ran = p, append(s.ran, p)
}

// WaitReady waits until a launched proxy has caught up.
func (s *Scenario) WaitReady(node *Node) {
	s.t.Helper()
	node.proxy.ready = true
	s.Sync()
}

// An Exit is how a proxy ended.
type Exit struct {
	Status int // -1 after a signal
	Output string
}

// WaitExit waits for the node's proxy to end by itself.
func (s *Scenario) WaitExit(node *Node) Exit {
	s.t.Helper()
	p := node.proxy
	node.proxy = nil
	select {
	case <-p.process.Done():
	case <-time.After(waitLimit):
		p.process.Kill()
		s.t.Fatalf("the proxy on %s did not exit within %v", node, waitLimit)
	}
	return Exit{p.process.State().ExitCode(), p.process.Output()}
}

// Stop sends the node's proxy SIGTERM, and waits for it to end.
func (s *Scenario) Stop(node *Node) Exit {
	s.t.Helper()
	node.proxy.process.Signal(syscall.SIGTERM)
	return s.WaitExit(node)
}

// Kill ends the node's proxy as a crash would.
func (s *Scenario) Kill(node *Node) {
	node.proxy.process.Kill()
	node.proxy = nil
}

// Logs waits until the log of the node's proxy matches a regular expression.
func (s *Scenario) Logs(node *Node, pattern string) {
	s.t.Helper()
	wanted := regexp.MustCompile(pattern)
	s.Eventually(func() error {
		if !wanted.MatchString(node.proxy.process.Output()) {
			node.proxy.mustBeRunning(s)
			return fmt.Errorf("the proxy on %s has logged nothing that matches %q", node, pattern)
		}
		return nil
	})
}

func (p *Proxy) mustBeRunning(s *Scenario) {
	s.t.Helper()
	if state := p.process.State(); state != nil {
		s.t.Fatalf("the proxy on %s ended: %v", p.node, state)
	}
}
