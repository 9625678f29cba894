package cluster

import (
	"fmt"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// PortRange is the ports from First to Last, both included, of one protocol.
type PortRange struct {
	Protocol    ipvs.Protocol
	First, Last uint16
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
