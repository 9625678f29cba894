package rig

import (
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"regexp"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// MetricsPort is where a proxy serves its metrics, on Loopback.
const MetricsPort = 10249

// Loopback is the loopback address in each family.
var Loopback = parseAddrs("127.0.0.1", "::1")

// A Proxy is a proxy process on a node.
type Proxy struct {
	node    *Node
	spec    proxySpec
	process *process.Process
	ready   bool // whether Sync waits for this proxy
}

// Start makes sure that a proxy with these options runs on the node and has caught up.
// A running proxy with the same options is kept. A proxy with other options is stopped first.
func (s *Scenario) Start(node *Node, options ...Option) {
	s.t.Helper()
	if p := node.proxy; p != nil && p.ready && p.process.State() == nil && reflect.DeepEqual(p.spec, newProxySpec(options)) {
		s.ran = append(s.ran, p)
		return
	}
	s.Launch(node, options...)
	s.WaitReady(node)
}

// Launch replaces the node's proxy with a new process, and does not wait for that process to catch up.
func (s *Scenario) Launch(node *Node, options ...Option) {
	s.t.Helper()
	if node.proxy != nil {
		s.Stop(node)
	}
	node.proxy = s.launch(node, options)
}

func (s *Scenario) launch(node *Node, options []Option) *Proxy {
	s.t.Helper()
	p := &Proxy{node: node, spec: newProxySpec(options)}
	s.launches++
	name := filepath.Join(workDir, fmt.Sprint("proxy-", s.launches))
	cmd, err := p.spec.command(node, name+".yaml")
	s.check(err)
	p.process, err = process.Start(node.namespace, cmd, name+".log")
	s.check(err)
	s.ran = append(s.ran, p)
	return p
}

// LaunchBeside starts a second process and keeps the node's proxy running. The new process is killed when the scenario ends.
func (s *Scenario) LaunchBeside(node *Node, options ...Option) *Proxy {
	s.t.Helper()
	p := s.launch(node, options)
	s.beside = append(s.beside, p)
	return p
}

// Promote stops the node's proxy, and makes p, which LaunchBeside started, the node's proxy. It waits until p has caught up.
func (s *Scenario) Promote(p *Proxy) {
	s.t.Helper()
	s.Stop(p.node)
	p.node.proxy = p
	s.WaitReady(p.node)
}

// Exec runs the proxy's program until it exits. The node's proxy, if there is one, keeps running.
func (s *Scenario) Exec(node *Node, options ...Option) Exit {
	s.t.Helper()
	return s.ExitOf(s.LaunchBeside(node, options...))
}

// WaitReady waits until a launched proxy has caught up.
func (s *Scenario) WaitReady(node *Node) {
	s.t.Helper()
	s.check(s.openIPVS())
	node.proxy.ready = true
	s.Sync()
	if node.proxy.spec.program == *kubeProxyPath {
		s.waitIPv6Synced(node)
	}
}

// slowness is the extra time that a sync of this proxy may take. Under emulation,
// kube-proxy's first sync alone can take most of waitLimit.
func (p *Proxy) slowness() time.Duration {
	if p.spec.program == *kubeProxyPath {
		return 2 * time.Minute
	}
	return 0
}

var ipv6Synced = regexp.MustCompile(`kubeproxy_sync_proxy_rules_last_timestamp_seconds\{ip_family="IPv6"\} [1-9]`)

// waitIPv6Synced waits until kube-proxy's metrics show a sync of IPv6. kube-proxy syncs each family
// separately, and the canary Service that Sync waits for has only IPv4.
func (s *Scenario) waitIPv6Synced(node *Node) {
	s.t.Helper()
	s.EventuallyAfter(node.proxy.slowness(), func() error {
		if !ipv6Synced.Match(s.Responds(node.Host, Loopback.At(MetricsPort), "/metrics", http.StatusOK)) {
			time.Sleep(silence) // frequent scrapes would slow the sync down
			return fmt.Errorf("kube-proxy on %s has not synced IPv6", node)
		}
		return nil
	})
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
	return s.ExitOf(p)
}

// ExitOf is like WaitExit, for a process that LaunchBeside started.
func (s *Scenario) ExitOf(p *Proxy) Exit {
	s.t.Helper()
	select {
	case <-p.process.Done():
	case <-time.After(waitLimit):
		p.process.Kill()
		s.t.Fatalf("the proxy on %s did not exit within %v", p.node, waitLimit)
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

// KillWhen kills the node's proxy as soon as condition returns nil. The proxy is paused
// while condition runs, so a slow condition cannot miss the moment.
func (s *Scenario) KillWhen(node *Node, condition func() error) {
	s.t.Helper()
	s.Eventually(func() error {
		node.proxy.process.Signal(syscall.SIGSTOP)
		err := condition()
		if err != nil {
			node.proxy.process.Signal(syscall.SIGCONT)
		}
		return err
	})
	s.Kill(node)
}

// Logs waits until the log of the node's proxy matches a regular expression.
func (s *Scenario) Logs(node *Node, pattern string) {
	s.t.Helper()
	s.LogsOf(node.proxy, pattern)
}

// LogsOf is like Logs, for a process that LaunchBeside started. It returns the match and its groups.
func (s *Scenario) LogsOf(p *Proxy, pattern string) (match []string) {
	s.t.Helper()
	wanted := regexp.MustCompile(pattern)
	s.Eventually(func() error {
		match = wanted.FindStringSubmatch(p.process.Output())
		if match == nil {
			p.mustBeRunning(s)
			return fmt.Errorf("the proxy on %s has logged nothing that matches %q", p.node, pattern)
		}
		return nil
	})
	return match
}

func (p *Proxy) mustBeRunning(s *Scenario) {
	s.t.Helper()
	if state := p.process.State(); state != nil {
		s.t.Fatalf("the proxy on %s ended: %v", p.node, state)
	}
}
