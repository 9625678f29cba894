package main

import (
	"fmt"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// kernel reads back what the proxy wrote on the node.
type kernel struct {
	ipvs   *ipvs.Client
	device *ipvs.Device
	sets   *ipset.Client
}

func openKernel() (*kernel, error) {
	client, err := ipvs.Open()
	if err != nil {
		return nil, fmt.Errorf(`%w; "make demo" boots a guest where the kernel has no IPVS`, err)
	}
	return &kernel{ipvs: client, device: ipvs.NewDevice(), sets: ipset.New()}, nil
}

func (k *kernel) realServers(service netip.AddrPort) (map[netip.AddrPort]ipvs.RealServer, error) {
	servers, err := k.ipvs.RealServers(ipvs.Key{Addr: service, Protocol: ipvs.TCP})
	byAddr := map[netip.AddrPort]ipvs.RealServer{}
	for _, server := range servers {
		byAddr[server.Addr] = server
	}
	return byAddr, err
}

// A count is how many objects of one kind the kernel holds.
type count struct {
	what string
	n    int
}

func (c count) String() string { return fmt.Sprintf("(%s: %d)", c.what, c.n) }

// census counts the objects of all Services.
func (k *kernel) census() ([]count, error) {
	servers, err := k.ipvs.VirtualServers()
	if err != nil {
		return nil, err
	}
	addrs, err := k.device.Addresses()
	if err != nil {
		return nil, err
	}
	members := 0
	for _, id := range kubeproxy.Sets(true) {
		entries, err := k.sets.Entries(id.Set())
		if err != nil {
			return nil, err
		}
		members += len(entries)
	}
	return []count{
		{"virtual servers", len(servers)},
		{"ipset entries", members},
		{"addresses on " + ipvs.DeviceName, len(addrs)},
	}, nil
}
