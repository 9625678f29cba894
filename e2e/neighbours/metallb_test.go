//go:build neighbours

package neighbours

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// The ranges of the rig's load-balancer IPs.
const (
	loadBalancerCIDR4 = "203.0.113.0/24"
	loadBalancerCIDR6 = "2001:db8:e:2::/64"
)

// The speakers announce in layer 2. The rig assigns the addresses, in place of MetalLB's controller.
func TestMetalLB(t *testing.T) {
	c := begin(t)
	c.installCRDs(metalLBCRDs)
	spread := c.Service("spread").DualStack().AsLoadBalancer().Annotated("forwarding", "direct").WithEndpoints(rig.Ready(c.PodA), rig.Ready(c.FarA))
	c.Apply(spread)
	for _, client := range c.outsiders() {
		c.Run(client, "ip route replace %s dev eth0; ip route replace %s dev eth0", loadBalancerCIDR4, loadBalancerCIDR6)
	}

	// The mode ipvs needs strictARP, as under kube-proxy. The other modes need no setting.
	c.Launch(c.Node1, rig.Config(func(config *rig.Configuration) { config.IPVS.StrictARP = true }))
	c.Launch(c.Node2, rig.Mode("iptables"))
	c.WaitReady(c.Node1)
	c.WaitReady(c.Node2)
	for _, target := range c.services[0].LoadBalancerIP().BothFamilies() {
		if c.Try(c.Outside, target) {
			t.Errorf("a node answers for %s, which no speaker announces yet", target)
		}
	}

	c.ApplyObjects(
		object(t, fmt.Sprintf("{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {namespace: default, name: all}, spec: {addresses: [%q, %q]}}",
			loadBalancerCIDR4, loadBalancerCIDR6)),
		object(t, "{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {namespace: default, name: all}, spec: {interfaces: [eth0]}}"))
	speakers := map[*rig.Node]daemon{c.Node1: c.launchSpeaker(c.Node1, c.PodA), c.Node2: c.launchSpeaker(c.Node2, c.FarA)}
	c.waitForLog("serviceAnnounced", 1, speakers[c.Node1], speakers[c.Node2])
	for i, svc := range c.services {
		c.services[i].entry = c.announcer(speakers, svc.Service)
	}
	c.runMatrix()

	first := c.announcer(speakers, spread)
	held := c.HoldSpread(spread.LoadBalancerIP(), 3, c.PodA, c.FarA)
	excluded := first.Object()
	excluded.Labels[corev1.LabelNodeExcludeBalancers] = ""
	c.ApplyObjects(excluded)
	second := c.nodes[1-slices.Index(c.nodes, first)]
	c.waitForNeighbour(spread.LoadBalancerIP().Addrs, second)
	c.Keeps(held)
	t.Logf("%d direct connections have outlived the move of their address from %s to %s", len(held), first, second)
}

// launchSpeaker starts a speaker, which wants to be told of a Pod that is its own.
func (c *cluster) launchSpeaker(node *rig.Node, pod *rig.Host) daemon {
	return c.launch(node, launch{
		program: speakerProgram,
		// It reads the node's devices in /sys, which shows the network namespace that mounted it.
		script: `exec unshare --mount sh -ec 'mount -t sysfs sysfs /sys; exec "$@"' sh "$@"`,
		args:   []string{"--namespace=default", "--port=0", "--node-name=" + node.Name, "--pod-name=" + podName(pod)},
	})
}

// announcer waits until just one speaker announces a Service, and returns its node.
func (c *cluster) announcer(speakers map[*rig.Node]daemon, svc *rig.Service) *rig.Node {
	c.t.Helper()
	address := fmt.Sprintf("%q", svc.LoadBalancerIP().Addrs.V4)
	var found []*rig.Node
	c.Eventually(func() error {
		found = nil
		for node, speaker := range speakers {
			log := c.logOf(speaker)
			if strings.LastIndex(log, `"serviceAnnounced","ips":[`+address) > strings.LastIndex(log, `"serviceWithdrawn","ip":[`+address) {
				found = append(found, node)
			}
		}
		if len(found) != 1 {
			time.Sleep(logPause)
			return fmt.Errorf("%s is announced by %v", address, found)
		}
		return nil
	})
	return found[0]
}

// waitForNeighbour waits until Outside sends both addresses to a node.
func (c *cluster) waitForNeighbour(addrs rig.Addrs, node *rig.Node) {
	c.t.Helper()
	mac := strings.Fields(c.Run(node.Host, "ip -brief link show eth0"))[2]
	c.Eventually(func() error {
		entries := c.Run(c.Outside, "ip neighbour show %s; ip neighbour show %s", addrs.V4, addrs.V6)
		if strings.Count(entries, mac) != len(rig.Families) {
			return fmt.Errorf("%s has the address %s, but Outside's neighbours are:\n%s", node, mac, entries)
		}
		return nil
	})
}
