//go:build neighbours

package neighbours

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const (
	// patience is how long an answer may take.
	patience = 5 * time.Second
	// silence is how long a denied client listens.
	silence = time.Second
)

// An address is the kind of address that a client calls.
type address string

const (
	podIP          address = "pod IP"
	clusterIP      address = "ClusterIP"
	nodePort       address = "NodePort"
	loadBalancerIP address = "load-balancer IP"
)

// A path is a client and what it calls. With a family and a protocol, it is a cell of the matrix.
type path struct {
	client  *rig.Host
	service service
	address address
	target  rig.Target
	// entry is the node whose proxy forwards the connection. It is nil for a pod IP.
	entry *rig.Node
}

// A cell is one connection, and what must become of it.
type cell struct {
	path

	answered bool
	// source is the host whose address the server must see.
	source *rig.Host
}

func (c cell) String() string {
	return fmt.Sprintf("%s to the %s %s (%s, on %s)", c.client, c.address, c.target, c.service.forwarding, c.service.server)
}

// paths returns every client's way to every address.
func (c *cluster) paths() []path {
	clients := slices.Concat(c.pods, c.outsiders(), []*rig.Host{c.Node1.Host, c.Node2.Host})
	var paths []path
	for _, client := range clients {
		if c.roles[client] == server {
			continue
		}
		for _, svc := range c.services {
			first := cmp.Or(client.Node(), c.Node1)
			balancer := cmp.Or(client.Node(), svc.entry)
			paths = append(paths,
				path{client, svc, clusterIP, svc.ClusterIP(), first},
				path{client, svc, loadBalancerIP, svc.LoadBalancerIP(), balancer},
				path{client, svc, nodePort, svc.NodePort(c.Node1), c.Node1},
				path{client, svc, nodePort, svc.NodePort(c.Node2), c.Node2})
			if svc.forwarding == policyCluster {
				paths = append(paths, path{client, svc, podIP, svc.server.Addrs.At(rig.BackendPort), nil})
			}
		}
	}
	return paths
}

// masquerades reports whether the entry node replaces the source address of a client that it sees as sender.
func (c *cluster) masquerades(p path, sender *rig.Host) bool {
	switch {
	case p.address == podIP:
		return false
	case sender == p.entry.Host:
		return true
	case p.address == clusterIP:
		return c.roles[sender] == ""
	case p.service.forwarding == policyLocal:
		return false
	default:
		return p.service.forwarding == policyCluster || p.address == nodePort
	}
}

// predict works out from the Service API and the policies what must become of a path.
func (c *cluster) predict(p path) cell {
	home := p.service.server.Node()
	fromAfar := p.entry != nil && p.entry != p.client.Node()

	sender := p.client
	if c.cniMasquerades && fromAfar && c.roles[p.client] != "" {
		sender = p.client.Node().Host
	}
	source := sender
	if c.masquerades(p, sender) {
		source = p.entry.Host
	}
	// A node applies ingress policy before it masquerades.
	judged := source
	if p.entry == home {
		judged = sender
	}

	noEndpoint := p.service.forwarding == policyLocal && p.address == nodePort && fromAfar && p.entry != home
	denied := c.enforced && (c.roles[p.client] == confined || !c.admits(p.service.server, judged))
	return cell{path: p, answered: !noEndpoint && !denied, source: source}
}

// cells returns the cells of the paths that keep selects, split by whether they must be answered.
func (c *cluster) cells(keep func(path) bool) (answered, unanswered []cell) {
	for _, p := range c.paths() {
		if !keep(p) {
			continue
		}
		for _, family := range rig.Families {
			for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
				one := c.predict(p)
				one.target = p.target.In(family).Over(protocol)
				if one.answered {
					answered = append(answered, one)
				} else {
					unanswered = append(unanswered, one)
				}
			}
		}
	}
	return answered, unanswered
}

// try opens the cell's connection, and returns an error if it does not fare as it must.
func (c cell) try() error {
	if !c.answered {
		answer, err := c.client.AskWithin(silence, c.target)
		if err == nil {
			return fmt.Errorf("ADMITTED: %s, seen as %s", c, answer.Client.Addr())
		}
		if !isDenial(err) {
			return fmt.Errorf("not tried: %s: %w", c, err)
		}
		return nil
	}
	answer, err := c.client.AskWithin(patience, c.target)
	switch {
	case err != nil:
		return fmt.Errorf("lost: %s: %w", c, err)
	case !c.service.server.Addrs.Has(answer.Backend.Addr()):
		return fmt.Errorf("wrong server: %s: answered by %s", c, answer.Backend)
	case !holds(c.source, answer.Client.Addr()):
		return fmt.Errorf("wrong source: %s: seen as %s, want %s", c, answer.Client.Addr(), c.source)
	default:
		return nil
	}
}

// isDenial tells a drop or a rejection from a fault of the client, such as a missing route.
func isDenial(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPERM)
}

// holds reports whether an address is a host's. A node also has the first two addresses of each of
// its pod ranges, for its overlay device and its bridge.
func holds(h *rig.Host, addr netip.Addr) bool {
	if node := h.Node(); node != nil && node.Host == h {
		for _, cidr := range node.Object().Spec.PodCIDRs {
			first := netip.MustParsePrefix(cidr).Addr()
			if addr == first || addr == first.Next() {
				return true
			}
		}
	}
	return h.Addrs.Has(addr)
}

// tryAll tries the cells, so many at a time, and returns the failures.
func tryAll(cells []cell, atOnce int) []error {
	failures := make([]error, len(cells))
	slots := make(chan struct{}, atOnce)
	var group sync.WaitGroup
	for i, one := range cells {
		slots <- struct{}{}
		group.Go(func() {
			failures[i] = one.try()
			<-slots
		})
	}
	group.Wait()
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

// runMatrix tries every cell once, with no retry, and reports each that fails.
func (c *cluster) runMatrix() {
	c.t.Helper()
	c.waitForTunnels()
	answered, unanswered := c.cells(func(path) bool { return true })
	c.tryCells("the matrix", answered, unanswered)
}

func (c *cluster) tryCells(what string, answered, unanswered []cell) {
	c.t.Helper()
	// The two kinds run apart, so that no answer is slow for lack of CPU and passes for silence.
	failures := slices.Concat(tryAll(answered, 24), tryAll(unanswered, 64))
	c.t.Logf("after %v, %s has run: %d cells must be answered, %d must not, %d failed", c.elapsed(), what, len(answered), len(unanswered), len(failures))
	if err := errors.Join(failures...); err != nil {
		c.t.Error(err)
	}
}

// waitForTunnels waits until both proxies serve the direct addresses. They list the other Nodes first.
func (c *cluster) waitForTunnels() {
	c.t.Helper()
	for _, node := range c.nodes {
		c.Eventually(func() error {
			bound := c.Run(node.Host, "ip -brief address show kube-ipvs0")
			for _, svc := range c.services {
				addrs := svc.LoadBalancerIP().Addrs
				if !strings.Contains(bound, addrs.V4.String()+"/") || !strings.Contains(bound, addrs.V6.String()+"/") {
					return fmt.Errorf("%s has not bound %v", node, addrs)
				}
			}
			return nil
		})
	}
	c.Sync()
}
