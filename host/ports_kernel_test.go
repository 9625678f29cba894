//go:build kernel

package host

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// The kernel takes one page of the list in each write, and gives the list only to the first read.
func TestALongListOfReservedPortsIsWrittenAndReadWhole(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "echo 1024 65535 >/proc/sys/net/ipv4/ip_local_port_range; echo 65000 >/proc/sys/net/ipv4/ip_local_reserved_ports")
	var nodePorts []uint16
	for i := range uint16(3000) {
		nodePorts = append(nodePorts, 30000+2*i)
	}
	record := &fakeRecord{}
	must(t, NewLocalPorts(record).Reserve(nodePorts, nil))
	reserved, err := machine.reservedPorts()
	must(t, err)
	if reserved.Size() != len(nodePorts)+1 {
		t.Errorf("%d ports are reserved, want %d", reserved.Size(), len(nodePorts)+1)
	}

	must(t, NewLocalPorts(record).Release())
	if left := testutil.Run(t, "cat /proc/sys/net/ipv4/ip_local_reserved_ports"); left != "65000" {
		t.Errorf("reserved ports = %q, want only the operator's", left)
	}
}

func TestTheSocketOfAKernelTunnelIsToldFromAProgramsSocket(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "ip link add tunnel up type vxlan id 1 dstport 51820")
	bind(t, ipvs.UDP, "0.0.0.0:51821", 0)

	found, err := Listeners(AllPorts())
	must(t, err)
	tunnels := map[uint16]bool{}
	for _, l := range found {
		tunnels[l.Addr.Port()] = l.Tunnel
	}
	if len(tunnels) != 2 || !tunnels[51820] || tunnels[51821] {
		t.Errorf("got %+v, want a tunnel on port 51820 alone", found)
	}
}
