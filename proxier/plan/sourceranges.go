package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// A Service has two lists of source ranges. loadBalancerSourceRanges guards its load-balancer IPs. The annotation
// source-ranges guards those too, and also its NodePorts and external IPs.

// applySourceRanges gives a frontend other than a ClusterIP its source ranges.
func (p *planner) applySourceRanges(f *Frontend, a *addresses) {
	f.SourceRanges = a.sourceRanges
	if f.Kind == LoadBalancer {
		f.SourceRanges = a.balancerRanges
	}
	f.AdmitsNode = anyContains(f.SourceRanges, p.node.primary(f.Key.Addr.Addr().Is6()))
}

// localhostRanges returns the source ranges for a NodePort on 127.0.0.1. Its only client is this node, and the rules replace
// that client's address with another of the node's. So the result admits either every address or none.
func (p *planner) localhostRanges(a *addresses) []netip.Prefix {
	if len(a.sourceRanges) == 0 || anyContains(a.sourceRanges, localhost) || anyContains(a.sourceRanges, p.node.primary(false)) {
		return nil
	}
	return []netip.Prefix{cluster.NoSource4}
}

// guardRanges returns the source ranges of one IP family. It returns nil if one of them is a /0, which admits every
// client. An ipset cannot hold a /0.
func guardRanges(all []netip.Prefix, ipv6 bool) []netip.Prefix {
	ranges := ofFamily(all, ipv6)
	if slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Bits() == 0 }) {
		return nil
	}
	return ranges
}

// admittedByBoth returns the ranges of the clients that two results of guardRanges both admit. An empty list admits every client.
func admittedByBoth(a, b []netip.Prefix) []netip.Prefix {
	if len(a) == 0 {
		return b
	}
	if len(b) == 0 {
		return a
	}
	// If two ranges overlap, one of them contains the other.
	both := slices.Concat(rangesWithin(a, b), rangesWithin(b, a))
	if len(both) == 0 {
		return []netip.Prefix{noSource(a[0].Addr().Is6())}
	}
	slices.SortFunc(both, netip.Prefix.Compare)
	return slices.Compact(both)
}

// rangesWithin returns the ranges that lie within one of the limits. No limit may be a /0.
func rangesWithin(ranges, limits []netip.Prefix) []netip.Prefix {
	isLimit := sets.New(limits...)
	return slices.DeleteFunc(slices.Clone(ranges), func(prefix netip.Prefix) bool {
		for bits := prefix.Bits(); bits > 0; bits-- {
			if isLimit.Has(netip.PrefixFrom(prefix.Addr(), bits).Masked()) {
				return false
			}
		}
		return true
	})
}

// noSource returns an IP family's placeholder range, which admits no client.
func noSource(ipv6 bool) netip.Prefix {
	if ipv6 {
		return cluster.NoSource6
	}
	return cluster.NoSource4
}

// unguardedFamily describes a load-balancer IP that every client reaches, because the Service's source ranges restrict only
// the other IP family. It returns "" if there is none.
func unguardedFamily(service *cluster.Service) string {
	for _, ipv6 := range [...]bool{false, true} {
		if len(ofFamily(service.SourceRanges, ipv6)) > 0 || len(guardRanges(service.SourceRanges, !ipv6)) == 0 || !service.HasFamily(ipv6) {
			continue
		}
		if len(ofFamily(service.Balancing.SourceRanges, ipv6)) > 0 {
			continue // the annotation says who may connect
		}
		i := slices.IndexFunc(service.Ingress, func(in cluster.Ingress) bool { return !in.Proxied && in.Addr.Is6() == ipv6 })
		if i < 0 {
			continue
		}
		addr := service.Ingress[i].Addr
		everyone := "0.0.0.0/0"
		if ipv6 {
			everyone = "::/0"
		}
		return fmt.Sprintf("load-balancer IP %s is open to every client, because loadBalancerSourceRanges has no %s range; add a range, or add %s to allow all clients",
			addr, family(addr), everyone)
	}
	return ""
}

// UnguardedFamilies lists the Services with a load-balancer IP that is open to every client because their source ranges
// cover only the other IP family. The list is sorted by Service name.
func UnguardedFamilies(services []Input) []Difference {
	var all []Difference
	for _, in := range services {
		if text := unguardedFamily(in.Service); text != "" {
			all = append(all, Difference{in.Service.Name, text})
		}
	}
	return sortDifferences(all)
}
