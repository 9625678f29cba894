package proxier

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
)

// dump is what a kernel holds, read through the Kernel interface alone.
type dump struct {
	virtuals []ipvs.VirtualServer
	reals    map[ipvs.Key][]ipvs.RealServer // has a key for each virtual server
	addrs    []netip.Addr
	routes   []ipvs.SourceRoute
	entries  []kubeproxy.SetEntry
	elements []netfilter.Element
	// order has the real servers with a weight, as the kernel lists them, of each direct virtual server that hashes.
	order   map[ipvs.Key][]netip.AddrPort
	tunnels [2]bool // the devices
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// dumpOf sorts what it reads, so that a seed always picks the same object to damage.
func dumpOf(k Kernel, tunnels direct.Kernel) dump {
	d := dump{
		virtuals: must(k.IPVS.VirtualServers()),
		reals:    map[ipvs.Key][]ipvs.RealServer{},
		addrs:    sortedByText(must(k.Device.Addresses())),
		routes:   sortedByText(must(k.Device.SourceRoutes())),
		elements: sortedByText(must(k.Rules.Elements(true))),
		order:    map[ipvs.Key][]netip.AddrPort{},
		tunnels:  [2]bool{must(tunnels.Device(false).Intact()), must(tunnels.Device(true).Intact())},
	}
	slices.SortFunc(d.virtuals, func(a, b ipvs.VirtualServer) int { return a.Key.Compare(b.Key) })
	for _, virtual := range d.virtuals {
		reals := must(k.IPVS.RealServers(virtual.Key))
		isDirect := slices.Contains(d.elements, netfilter.Element{Set: direct.Frontends, Key: virtual.Key})
		for _, server := range reals {
			if isDirect && ipvs.SchedulerHashes(virtual.Settings.Scheduler) && server.Weight > 0 {
				d.order[virtual.Key] = append(d.order[virtual.Key], server.Addr)
			}
		}
		slices.SortFunc(reals, func(a, b ipvs.RealServer) int { return a.Addr.Compare(b.Addr) })
		d.reals[virtual.Key] = reals
	}
	for _, id := range kubeproxy.Sets(true) {
		for _, entry := range sortedByText(must(k.Sets.Entries(id.Set()))) {
			d.entries = append(d.entries, kubeproxy.SetEntry{Set: id, Entry: entry})
		}
	}
	return d
}

func sortedByText[T fmt.Stringer](items []T) []T {
	slices.SortFunc(items, func(a, b T) int { return slices.Compare([]byte(a.String()), []byte(b.String())) })
	return items
}

// lines describes everything but the real servers that drain.
func (d dump) lines() []string {
	var lines []string
	for _, virtual := range d.virtuals {
		lines = append(lines, fmt.Sprintf("%s %s flags %#x timeout %d", virtual.Key, virtual.Settings.Scheduler, virtual.Settings.Flags, virtual.Settings.Timeout))
		for _, server := range d.reals[virtual.Key] {
			if server.Weight > 0 {
				lines = append(lines, fmt.Sprintf("%s -> %s weight %d threshold %d", virtual.Key, server.Addr, server.Weight, server.UpperThreshold))
			}
			if server.Weight > 0 && server.Forwarding == ipvs.Tunnel {
				lines = append(lines, fmt.Sprintf("%s -> %s by tunnel %v", virtual.Key, server.Addr, server.Encapsulation))
			}
		}
		if order := d.order[virtual.Key]; order != nil {
			lines = append(lines, fmt.Sprint(virtual.Key, " in the order ", order))
		}
	}
	if d.tunnels != [2]bool{} {
		lines = append(lines, fmt.Sprint("tunnel devices ", d.tunnels))
	}
	for _, addr := range d.addrs {
		lines = append(lines, "bound "+addr.String())
	}
	for _, route := range d.routes {
		lines = append(lines, "route "+route.String())
	}
	for _, entry := range d.entries {
		lines = append(lines, entry.Set.Set().Name+" "+entry.Entry.String())
	}
	for _, element := range d.elements {
		lines = append(lines, element.String())
	}
	return lines
}

func usable(reals []ipvs.RealServer) bool {
	return slices.ContainsFunc(reals, func(server ipvs.RealServer) bool { return server.Weight > 0 })
}

// guardOf returns the entry that closes a virtual server to clients outside its source ranges.
func guardOf(key ipvs.Key) kubeproxy.SetEntry {
	addr := key.Addr.Addr()
	return kubeproxy.SetEntry{
		Set:   kubeproxy.SetID{Kind: kubeproxy.Guarded, IPv6: addr.Is6()},
		Entry: ipset.Entry{Addr: addr, Port: key.Addr.Port(), Protocol: uint8(key.Protocol)},
	}
}
