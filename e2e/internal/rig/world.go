package rig

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/moby/ipvs"
	"github.com/vishvananda/netlink"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

const (
	clusterCIDRs  = "10.244.0.0/16,fd00:244::/32"
	externalCIDRs = "198.51.100.0/24,203.0.113.0/24,2001:db8:e::/48"
	everywhere    = "0.0.0.0/0,::/0"
)

var lanBase = parseAddrs("192.0.2.0", "2001:db8::")

// A World is the hosts that all scenarios share; the package comment draws it.
type World struct {
	Node1, Node2          *Node
	PodA, PodB, Client    *Host // on Node1
	FarA, FarB, FarClient *Host // on Node2
	Outside               *Host
	// Node3 and its pod exist only after AddNode3.
	Node3    *Node
	ThirdPod *Host

	hosts    []*Host
	lan      *netlink.Bridge
	api      *apiClient
	services int // how many Services were built, so that each gets addresses of its own
	canaries int
	launches int
	hasNode3 bool
}

// A Node is a host that has pods, a Node object and, at times, a proxy.
type Node struct {
	*Host

	podCIDRs string
	gateway  Addrs // the node's address towards its pods
	pods     int
	ipvs     *ipvs.Handle
	proxy    *Proxy // nil if no proxy was started, or the proxy was stopped
}

func newWorld() (_ *World, err error) {
	w := &World{}
	if err := w.addLAN(); err != nil {
		return nil, fmt.Errorf("make the LAN: %w", err)
	}
	if w.Outside, err = w.addLANHost("outside", 100); err != nil {
		return nil, err
	}
	if w.Node1, err = w.addNode(1); err != nil {
		return nil, err
	}
	if w.Node2, err = w.addNode(2); err != nil {
		return nil, err
	}
	for _, pod := range []struct {
		field **Host
		name  string
		node  *Node
	}{
		{&w.PodA, "podA", w.Node1}, {&w.PodB, "podB", w.Node1}, {&w.Client, "client", w.Node1},
		{&w.FarA, "farA", w.Node2}, {&w.FarB, "farB", w.Node2}, {&w.FarClient, "farClient", w.Node2},
	} {
		if *pod.field, err = w.addPod(pod.name, pod.node); err != nil {
			return nil, fmt.Errorf("add %s: %w", pod.name, err)
		}
	}
	if err := w.addRoutes(); err != nil {
		return nil, err
	}
	for _, h := range w.hosts {
		if err := h.serve(); err != nil {
			return nil, fmt.Errorf("serve on %s: %w", h, err)
		}
	}
	if w.api, err = newAPIClient(); err != nil {
		return nil, err
	}
	for _, node := range w.nodes() {
		if err := w.api.apply(context.Background(), node.Object()); err != nil {
			return nil, err
		}
	}
	return w, w.waitConnected()
}

func (w *World) nodes() []*Node {
	if w.hasNode3 {
		return []*Node{w.Node1, w.Node2, w.Node3}
	}
	return []*Node{w.Node1, w.Node2}
}

// addLAN bridges the guest's eth0, which leads to the API server.
func (w *World) addLAN() error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "lan"
	w.lan = &netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}
	if err := netlink.LinkAdd(w.lan); err != nil {
		return err
	}
	return errors.Join(
		netlink.AddrAdd(w.lan, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(lanBase.plus(2).V4, 24))}),
		netlink.LinkSetUp(w.lan),
		w.plugIn(device("eth0")),
	)
}

func (w *World) plugIn(link netlink.Link) error {
	return errors.Join(netlink.LinkSetMaster(link, w.lan), netlink.LinkSetUp(link))
}

func (w *World) addLANHost(name string, number int) (*Host, error) {
	h, err := newHost(name, lanBase.plus(number))
	if err != nil {
		return nil, err
	}
	w.hosts = append(w.hosts, h)
	cable := h.cable(name)
	if err := errors.Join(netlink.LinkAdd(cable), w.plugIn(cable), h.bringUp("eth0", h.Addrs, 24, 64)); err != nil {
		return nil, fmt.Errorf("plug in %s: %w", name, err)
	}
	return h, nil
}

func (w *World) addNode(number int) (*Node, error) {
	h, err := w.addLANHost(fmt.Sprint("node", number), 10+number)
	if err != nil {
		return nil, err
	}
	h.node = &Node{
		Host:     h,
		podCIDRs: fmt.Sprintf("10.244.%d.0/24,fd00:244:%[1]d::/64", number),
		gateway:  parseAddrs(fmt.Sprintf("10.244.%d.1", number), fmt.Sprintf("fd00:244:%d::1", number)),
	}
	return h.node, errors.Join(
		h.setSysctl("net.ipv4.ip_forward", "1"),
		h.setSysctl("net.ipv6.conf.all.forwarding", "1"),
	)
}

func (w *World) addPod(name string, node *Node) (*Host, error) {
	node.pods++
	pod, err := newHost(name, node.gateway.plus(node.pods))
	if err != nil {
		return nil, err
	}
	pod.node = node
	w.hosts = append(w.hosts, pod)
	veth := "veth-" + name
	return pod, errors.Join(
		node.netlink.LinkAdd(pod.cable(veth)),
		node.bringUp(veth, node.gateway, 32, 128),
		pod.bringUp("eth0", pod.Addrs, 32, 128),
		node.routeOnLink(veth, pod.Addrs),
		pod.routeOnLink("eth0", node.gateway),
		pod.routeVia(everywhere, node.gateway),
	)
}

func (w *World) addRoutes() error {
	errs := []error{w.Outside.routeVia(controlplane.ServiceCIDRs+","+externalCIDRs, w.Node1.Addrs)}
	for _, node := range w.nodes() {
		errs = append(errs, node.routeVia(everywhere, w.Outside.Addrs), w.Outside.routeVia(node.podCIDRs, node.Addrs))
		for _, other := range w.nodes() {
			if other != node {
				errs = append(errs, node.routeVia(other.podCIDRs, other.Addrs))
			}
		}
	}
	return errors.Join(errs...)
}

// setMachineSysctls gives the conntrack table the size that a proxy wants by default.
// A proxy in a network namespace cannot set that size itself.
func setMachineSysctls() error {
	return os.WriteFile(sysctlPath("net.netfilter.nf_conntrack_max"), []byte("131072"), 0)
}

// waitConnected waits for the devices to come up, and fills the neighbour tables.
func (w *World) waitConnected() error {
	for _, from := range []*Host{w.Outside, w.Client} {
		for _, to := range w.hosts {
			for _, target := range to.Addrs.At(BackendPort).BothFamilies() {
				if err := poll(func() error { _, err := from.ask(target, silence); return err }); err != nil {
					return fmt.Errorf("%s cannot reach %s: %w", from, to, err)
				}
			}
		}
	}
	return nil
}

// nameOf returns the name of the host with that address, or else the address.
func (w *World) nameOf(addr netip.Addr) string {
	for _, h := range w.hosts {
		if h.Addrs.Has(addr) || h.node != nil && h.node.Host == h && h.node.gateway.Has(addr) {
			return h.Name
		}
	}
	return addr.String()
}

func split(list string) []string { return strings.Split(list, ",") }
