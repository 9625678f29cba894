package plan

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestAPortSetContainsARangeOnlyIfItHasEveryPort(t *testing.T) {
	ports := func(protocol ipvs.Protocol, first, last uint16) cluster.PortRange {
		return cluster.PortRange{Protocol: protocol, First: first, Last: last}
	}
	set := NewPortSet([]cluster.PortRange{ports(ipvs.UDP, 21, 30), ports(ipvs.UDP, 10, 20), ports(ipvs.UDP, 12, 13)}).
		Union(PortSet{ports(ipvs.TCP, 5, 65535), ports(ipvs.UDP, 32, 32)})
	for r, want := range map[cluster.PortRange]bool{
		ports(ipvs.UDP, 10, 30): true, ports(ipvs.UDP, 32, 32): true, ports(ipvs.TCP, 65535, 65535): true,
		ports(ipvs.UDP, 9, 10): false, ports(ipvs.UDP, 30, 32): false, ports(ipvs.TCP, 4, 4): false, ports(ipvs.SCTP, 32, 32): false,
	} {
		if set.Contains(r) != want {
			t.Errorf("%v contains %v: got %t", set, r, !want)
		}
	}
}
