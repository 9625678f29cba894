package plan

import (
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// unguardedFamily describes a load-balancer IP that every client reaches, because the Service's source ranges restrict only
// the other IP family. It returns "" if there is none.
func unguardedFamily(service *cluster.Service) string {
	for _, ipv6 := range [...]bool{false, true} {
		if len(ofFamily(service.SourceRanges, ipv6)) > 0 || len(guardRanges(service.SourceRanges, !ipv6)) == 0 || !service.HasFamily(ipv6) {
			continue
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
		return fmt.Sprintf("load-balancer IP %s is open to every client, because loadBalancerSourceRanges has no %s range: add one, or %s if that is meant",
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
