package cluster

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Others is what one Service's plan must know of other Services. It is empty unless the Service has port ranges,
// or a weight rule with the selector service:NAME. When it changes, the store marks the Service as changed.
type Others struct {
	// Selected has the slices of each Service that a weight rule names.
	Selected map[string][]*Slice
	// Sharing lists, by name, the Services that have one of this Service's addresses, and a port within one of its ranges.
	Sharing []*Service
	// NodePorts lists the NodePorts and health-check ports of all Services that lie within this Service's ranges.
	// Each is a range of one port. The list is empty unless this Service has an external or load-balancer IP.
	NodePorts []PortRange
}

// Others returns what the plan of a Service must know of other Services. The Service may be nil.
func (s *Store) Others(service *Service) (others Others) {
	if service == nil || len(service.Balancing.Weights)+len(service.Balancing.PortRanges) == 0 {
		return others
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range service.selected() {
		if others.Selected == nil {
			others.Selected = map[string][]*Slice{}
		}
		others.Selected[name.Name] = s.byOwner[name]
	}
	if len(service.Balancing.PortRanges) > 0 && s.ports != nil {
		others.Sharing = s.ports.sharing(service)
		others.NodePorts = s.ports.nodePortsWithin(service)
	}
	return others
}

// selected names the Services that the weight rules name.
func (s *Service) selected() (names []Name) {
	if s == nil {
		return nil
	}
	for _, rule := range s.Balancing.Weights {
		if rule.Subject == ServiceName {
			names = append(names, Name{Namespace: s.Name.Namespace, Name: rule.Pattern})
		}
	}
	return names
}

// relate updates the indexes behind Others after a Service has changed, and marks the Services whose Others may differ now.
// old is nil for a new Service, and next is nil for a deleted Service.
func (s *Store) relate(old, next *Service) {
	for _, name := range old.selected() {
		if len(s.selectedBy[name].Delete(old.Name)) == 0 {
			delete(s.selectedBy, name)
		}
	}
	for _, name := range next.selected() {
		if s.selectedBy[name] == nil {
			s.selectedBy[name] = sets.New[Name]()
		}
		s.selectedBy[name].Insert(next.Name)
	}

	switch {
	case s.ports != nil:
		s.ports.remove(old)
		s.ports.add(next)
		for _, ranged := range slices.Concat(s.ports.rangesAround(old), s.ports.rangesAround(next)) {
			s.mark(ranged, s.pending.Services[ranged])
		}
		if len(s.ports.withRanges) == 0 {
			s.ports = nil
		}
	case next != nil && len(next.Balancing.PortRanges) > 0:
		s.ports = &portIndex{byAddr: map[netip.Addr][]*Service{}, withRanges: map[Name]*Service{}}
		for _, service := range s.services {
			s.ports.add(service)
		}
	}
}

// markSelecting marks the Services whose weight rules name a Service whose slices have changed.
func (s *Store) markSelecting(selected Name) {
	for name := range s.selectedBy[selected] {
		s.mark(name, s.pending.Services[name])
	}
}

// portIndex finds the ports that a port range must leave to other Services. A Store has it only while some Service has a range.
type portIndex struct {
	byAddr     map[netip.Addr][]*Service
	withRanges map[Name]*Service
	nodePorts  []PortRange // sorted; a port that two Services have is there twice
}

func (x *portIndex) add(service *Service) {
	if service == nil {
		return
	}
	for _, addr := range service.addrs() {
		x.byAddr[addr] = append(x.byAddr[addr], service)
	}
	for _, port := range service.nodePorts() {
		at, _ := slices.BinarySearchFunc(x.nodePorts, port, PortRange.Compare)
		x.nodePorts = slices.Insert(x.nodePorts, at, port)
	}
	if len(service.Balancing.PortRanges) > 0 {
		x.withRanges[service.Name] = service
	}
}

func (x *portIndex) remove(service *Service) {
	if service == nil {
		return
	}
	for _, addr := range service.addrs() {
		x.byAddr[addr] = slices.DeleteFunc(x.byAddr[addr], func(other *Service) bool { return other == service })
		if len(x.byAddr[addr]) == 0 {
			delete(x.byAddr, addr)
		}
	}
	for _, port := range service.nodePorts() {
		at, _ := slices.BinarySearchFunc(x.nodePorts, port, PortRange.Compare)
		x.nodePorts = slices.Delete(x.nodePorts, at, at+1)
	}
	delete(x.withRanges, service.Name)
}

// sharing returns Others.Sharing.
func (x *portIndex) sharing(ranged *Service) []*Service {
	found := map[Name]*Service{}
	for _, addr := range ranged.addrs() {
		for _, other := range x.byAddr[addr] {
			if other.Name != ranged.Name && ranged.hasRangeOver(other.portsAndRanges()) {
				found[other.Name] = other
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *Service) int { return a.Name.Compare(b.Name) })
}

// nodePortsWithin returns Others.NodePorts.
func (x *portIndex) nodePortsWithin(ranged *Service) (within []PortRange) {
	if !ranged.HasExternalAddr() {
		return nil
	}
	for _, r := range ranged.Balancing.PortRanges {
		at, _ := slices.BinarySearchFunc(x.nodePorts, OnePort(r.Protocol, r.First), PortRange.Compare)
		for ; at < len(x.nodePorts) && r.Overlaps(x.nodePorts[at]); at++ {
			within = append(within, x.nodePorts[at])
		}
	}
	return within
}

// rangesAround names the other Services in whose Others a Service, which may be nil, has a part.
func (x *portIndex) rangesAround(service *Service) (names []Name) {
	if service == nil {
		return nil
	}
	ports := service.portsAndRanges()
	for _, addr := range service.addrs() {
		for _, other := range x.byAddr[addr] {
			if other.Name != service.Name && other.hasRangeOver(ports) {
				names = append(names, other.Name)
			}
		}
	}
	if nodePorts := service.nodePorts(); len(nodePorts) > 0 {
		for name, other := range x.withRanges {
			if other.HasExternalAddr() && other.hasRangeOver(nodePorts) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (s *Service) hasRangeOver(ports []PortRange) bool {
	return slices.ContainsFunc(s.Balancing.PortRanges, func(r PortRange) bool { return slices.ContainsFunc(ports, r.Overlaps) })
}

// addrs lists the ClusterIPs, external IPs and load-balancer IPs, each once.
func (s *Service) addrs() []netip.Addr {
	addrs := slices.Concat(s.ClusterIPs, s.ExternalIPs)
	for _, ingress := range s.Ingress {
		addrs = append(addrs, ingress.Addr)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// nodePorts lists the NodePorts and the health-check port.
func (s *Service) nodePorts() []PortRange {
	ports := s.healthCheckPort()
	for _, port := range s.Ports {
		if port.NodePort != 0 {
			ports = append(ports, OnePort(port.Protocol, port.NodePort))
		}
	}
	return ports
}
