package outlier

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestWhichPortIsProbedForAPortOfARange(t *testing.T) {
	ranges := []cluster.PortRange{{Protocol: ipvs.TCP, First: 5000, Last: 5010}, {Protocol: ipvs.UDP, First: 10000, Last: 20000}}
	sip := cluster.SlicePort{Name: "sip", Port: 5060, Protocol: ipvs.UDP}
	http := cluster.SlicePort{Name: "http", Port: 8080, Protocol: ipvs.TCP}
	inRange := cluster.SlicePort{Name: "control", Port: 5005, Protocol: ipvs.TCP}
	for name, tc := range map[string]struct {
		ports      []cluster.SlicePort
		protocol   ipvs.Protocol
		unanswered uint16
		isOwn      bool
		probed     uint16
	}{
		"a declared TCP port for UDP":       {[]cluster.SlicePort{sip, http}, ipvs.UDP, 20000, true, 8080},
		"a declared TCP port for TCP":       {[]cluster.SlicePort{sip, http}, ipvs.TCP, 5000, true, 8080},
		"a declared port within the range":  {[]cluster.SlicePort{http, inRange}, ipvs.TCP, 5005, true, 5005},
		"the same port if none is declared": {[]cluster.SlicePort{sip}, ipvs.TCP, 5001, true, 5001},
		"none for UDP alone":                {[]cluster.SlicePort{sip}, ipvs.UDP, 10000, true, 0},
		"a port beside the range":           {[]cluster.SlicePort{sip}, ipvs.UDP, 20001, false, 0},
		"a port of the other protocol":      {[]cluster.SlicePort{sip}, ipvs.UDP, 5000, false, 0},
	} {
		key := ipvs.Key{Addr: netip.AddrPortFrom(netip.MustParseAddr(farA), tc.unanswered), Protocol: tc.protocol}
		port, isOwn := findPort(tc.ports, ranges, key)
		if probed := (endpoint{ports: tc.ports}).tcpPort(port); isOwn != tc.isOwn || probed != tc.probed {
			t.Errorf("%s: got %t and port %d, want %t and port %d", name, isOwn, probed, tc.isOwn, tc.probed)
		}
	}
}
