package cluster

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// PortRange is the ports from First to Last, both included, of one protocol.
type PortRange struct {
	Protocol    ipvs.Protocol
	First, Last uint16
}

// OnePort returns the range of a single port.
func OnePort(protocol ipvs.Protocol, port uint16) PortRange { return PortRange{protocol, port, port} }

// Overlaps reports whether two ranges have a port in common.
func (r PortRange) Overlaps(other PortRange) bool {
	return r.Protocol == other.Protocol && r.First <= other.Last && other.First <= r.Last
}

// Compare orders ranges by protocol, then by their first port.
func (r PortRange) Compare(other PortRange) int {
	return cmp.Or(cmp.Compare(r.Protocol, other.Protocol), cmp.Compare(r.First, other.First))
}

// Contains reports whether the range has a port.
func (r PortRange) Contains(protocol ipvs.Protocol, port uint16) bool {
	return protocol == r.Protocol && r.First <= port && port <= r.Last
}

// String returns the range as the annotation spells it: "udp/10000-20000", or "udp/10000" for one port.
func (r PortRange) String() string {
	text := fmt.Sprintf("%s/%d", strings.ToLower(r.Protocol.String()), r.First)
	if r.Last != r.First {
		text += fmt.Sprintf("-%d", r.Last)
	}
	return text
}

// DeclaredPorts lists the single ports that the Service has on each of its addresses: those of its spec, and its health-check port,
// which some load balancers probe on their own address.
func (s *Service) DeclaredPorts() []PortRange {
	ports := s.healthCheckPort()
	for _, port := range s.Ports {
		ports = append(ports, OnePort(port.Protocol, port.Port))
	}
	return ports
}

// portsAndRanges lists the declared ports and the port ranges.
func (s *Service) portsAndRanges() []PortRange {
	return append(s.DeclaredPorts(), s.Balancing.PortRanges...)
}

func (s *Service) healthCheckPort() []PortRange {
	if s.HealthCheckPort == 0 {
		return nil
	}
	return []PortRange{OnePort(ipvs.TCP, s.HealthCheckPort)}
}
