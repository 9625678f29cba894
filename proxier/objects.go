package proxier

import (
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file translates a plan into the entries of ipsets and the elements of our nftables sets.

// SetEntries lists the ipset entries that a frontend needs.
func SetEntries(f *plan.Frontend) []kubeproxy.SetEntry {
	if f.Pool != nil {
		return nil
	}
	entries := make([]kubeproxy.SetEntry, 0, 2)
	add := func(kind kubeproxy.SetKind) { entries = append(entries, kubeproxy.EntryFor(kind, f.Key)) }
	switch {
	case f.Kind == plan.ClusterIP:
		add(kubeproxy.ClusterIP)
	case f.Kind == plan.ExternalIP && f.KeepsSource():
		add(kubeproxy.ExternalIPLocal)
	case f.Kind == plan.ExternalIP:
		add(kubeproxy.ExternalIP)
	default:
		either := kubeproxy.LoadBalancer
		local := kubeproxy.LoadBalancerLocal
		if f.Kind == plan.NodePort {
			either, local = kubeproxy.NodePorts(f.Key.Protocol)
		}
		add(either)
		if f.KeepsSource() {
			add(local)
		}
	}

	addr := f.Key.Addr.Addr()
	if f.Placement == plan.Bound {
		entries = append(entries, kubeproxy.BoundEntry(addr))
	}
	if f.Guarded() {
		add(kubeproxy.Guarded)
	}
	for _, prefix := range f.Admitted() {
		entries = append(entries, entryWithSource(kubeproxy.SourceCIDR, f.Key, prefix))
	}
	if f.AdmitsNode {
		// When the node connects to one of its local addresses, the kernel uses that same address as the source.
		entries = append(entries, entryWithSource(kubeproxy.SourceIP, f.Key, hostPrefix(addr)))
	}
	for _, endpoint := range f.Hairpins {
		entries = append(entries, entryWithSource(kubeproxy.Hairpin, ipvs.Key{Addr: endpoint, Protocol: f.Key.Protocol}, hostPrefix(endpoint.Addr())))
	}
	if f.Verdict != plan.Forward || f.Choice != nil || f.Guarded() || f.Unexposed {
		// Our rules refuse or drop a frontend's clients, or enforce its source ranges or node selector, only while this entry exists. After a
		// roll-back, kube-proxy's first sync deletes the entry, and so switches our stale nftables elements off.
		entries = append(entries, entryWithSource(kubeproxy.Hairpin, f.Key, hostPrefix(addr)))
	}
	return entries
}

// coreElements lists the nftables elements that a frontend needs, apart from those that features add.
func coreElements(f *plan.Frontend) []netfilter.Element {
	var elements []netfilter.Element
	switch f.Verdict {
	case plan.Refuse:
		elements = append(elements, netfilter.Element{Set: netfilter.Refused, Key: f.Key})
	case plan.Drop:
		elements = append(elements, netfilter.Element{Set: netfilter.Dropped, Key: f.Key})
	case plan.Forward:
	}
	if f.Guarded() {
		elements = append(elements, netfilter.Element{Set: netfilter.Guarded, Key: f.Key})
	}
	if f.SteerTo.IsValid() || f.Placement == plan.Elsewhere {
		elements = append(elements, netfilter.Element{Set: netfilter.Steered, Key: f.Key})
	}
	if f.SteerTo.IsValid() {
		elements = append(elements, netfilter.Element{Set: netfilter.SteerTo, Key: f.Key, Target: f.SteerTo})
	}
	return elements
}

// nodeElements lists the elements that depend only on the node.
func nodeElements(n *plan.Node) (elements []netfilter.Element) {
	for _, addr := range n.NodePortAddrs {
		elements = append(elements, netfilter.AddressElement(netfilter.NodePortAddrs, addr))
	}
	return elements
}

// HealthCheckEntries lists the ipset entries that open a Service's health-check port.
func HealthCheckEntries(p *plan.Plan) (entries []kubeproxy.SetEntry) {
	add := func(open, ipv6 bool) {
		if open {
			entries = append(entries, kubeproxy.SetEntry{Set: kubeproxy.SetID{Kind: kubeproxy.HealthCheck, IPv6: ipv6}, Entry: ipset.Entry{Port: p.HealthCheckPort}})
		}
	}
	add(p.HealthCheck4, false)
	add(p.HealthCheck6, true)
	return entries
}

func entryWithSource(kind kubeproxy.SetKind, key ipvs.Key, source netip.Prefix) kubeproxy.SetEntry {
	m := kubeproxy.EntryFor(kind, key)
	m.Entry.Source = source
	return m
}

func hostPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
