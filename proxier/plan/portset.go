package plan

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// PortSet is a set of ports. Its ranges are sorted, and neither overlap nor touch. No one modifies a PortSet.
type PortSet []cluster.PortRange

// NewPortSet returns the ports that are in any of the ranges. It reuses the memory of ranges.
func NewPortSet(ranges []cluster.PortRange) PortSet {
	slices.SortFunc(ranges, cluster.PortRange.Compare)
	set := ranges[:0]
	for _, r := range ranges {
		if last := len(set) - 1; last >= 0 && set[last].Protocol == r.Protocol && int(r.First) <= int(set[last].Last)+1 {
			set[last].Last = max(set[last].Last, r.Last)
		} else {
			set = append(set, r)
		}
	}
	return set
}

// Union returns the ports that are in s or in other.
func (s PortSet) Union(other PortSet) PortSet {
	if s.Contains(other...) {
		return s
	}
	return NewPortSet(slices.Concat(s, other))
}

// Contains reports whether s has every port of the ranges.
func (s PortSet) Contains(ranges ...cluster.PortRange) bool {
	for _, r := range ranges {
		i, found := slices.BinarySearchFunc(s, r, cluster.PortRange.Compare)
		if !found {
			i-- // the last range that starts before r
		}
		if i < 0 || !s[i].Contains(r.Protocol, r.Last) {
			return false
		}
	}
	return true
}

// DaemonPorts returns the ports on which a daemon (a program on the node) could change a Service's plan. They are its NodePorts
// and, if it has an external or load-balancer IP, its ports and port ranges. The Service may be nil.
//
// The answer does not depend on whether those IPs are a node's addresses now. An IP can become one at any moment, and the daemons
// must be known by then.
func DaemonPorts(service *cluster.Service) PortSet {
	if service == nil {
		return nil
	}
	var ports []cluster.PortRange
	external := service.HasExternalAddr()
	if external {
		ports = slices.Clone(service.Balancing.PortRanges)
	}
	for _, port := range service.Ports {
		if port.NodePort != 0 {
			ports = append(ports, cluster.OnePort(port.Protocol, port.NodePort))
		}
		if external {
			ports = append(ports, cluster.OnePort(port.Protocol, port.Port))
		}
	}
	return NewPortSet(ports)
}
