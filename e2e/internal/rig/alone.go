package rig

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

// BeginAlone starts a scenario that has a guest and an API server of its own, as each test of
// "make test-neighbours" has. The scenario may change the World in any way. Nothing is undone at its end.
func BeginAlone(t *testing.T) *Scenario {
	t.Helper()
	s := &Scenario{World: world, t: t, touched: map[string]Object{}}
	t.Cleanup(func() {
		if t.Failed() {
			s.report()
		}
	})
	s.check(s.openIPVS())
	return s
}

// AddPod gives a node one more pod, for the rest of the run. Use it only after BeginAlone.
func (s *Scenario) AddPod(name string, node *Node) *Host {
	s.t.Helper()
	pod, err := s.addPod(name, node)
	s.check(err)
	return pod
}

// AddStranger adds a second outside client, at 192.0.2.101 and with the routes of Outside, for
// the rest of the run. Use it only after BeginAlone.
func (s *Scenario) AddStranger() *Host {
	s.t.Helper()
	stranger, err := s.addLANHost("stranger", 101)
	s.check(err)
	s.check(stranger.routeVia(controlplane.ServiceCIDRs+","+externalCIDRs, s.Node1.Addrs))
	for _, node := range s.nodes() {
		s.check(stranger.routeVia(node.podCIDRs, node.Addrs))
	}
	return stranger
}

// AdminKubeconfig returns the path of a kubeconfig that may do anything in the lab's API server.
func AdminKubeconfig() string { return filepath.Join(*labDir, controlplane.AdminKubeconfig) }

// Node returns the node that the host is or runs on, or nil for a host outside the cluster.
func (h *Host) Node() *Node { return h.node }

// AskWithin sends one request on a new flow. The timeout applies to the connect and again to the answer.
// Any goroutine may call AskWithin.
func (h *Host) AskWithin(timeout time.Duration, target Target) (Answer, error) {
	return h.ask(target, timeout)
}

// Output returns what the process has printed so far.
func (p *Proxy) Output() string { return p.process.Output() }

// Ended reports whether the process has ended.
func (p *Proxy) Ended() bool { return p.process.State() != nil }

// Kill ends a process that LaunchBeside started, and its children.
func (p *Proxy) Kill() { p.process.Kill() }
