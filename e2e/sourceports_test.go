//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const (
	sourcePortRange = "net.ipv4.ip_local_port_range"
	reservedPorts   = "net.ipv4.ip_local_reserved_ports"
)

func wantReserved(s *rig.Scenario, node *rig.Node, want string) {
	s.Eventually(func() error {
		if got := s.Sysctl(node.Host, reservedPorts); got != want {
			return fmt.Errorf("%s is %q, want %q", reservedPorts, got, want)
		}
		return nil
	})
}

func TestOutgoingConnectionsDrawNoNodePort(t *testing.T) {
	s := rig.BeginBare(t)
	node := s.Node2
	web := s.Service("web").DualStack().AsNodePort().WithEndpoints(rig.Ready(s.FarA))
	nodePort := web.NodePort(node).AddrPort().Port()
	s.SetSysctl(node.Host, reservedPorts, "8000")
	s.Apply(web)
	s.Start(node)

	s.SetSysctl(node.Host, sourcePortRange, fmt.Sprint(nodePort, nodePort+200))
	both := fmt.Sprint("8000,", nodePort)
	wantReserved(s, node, both)

	// These sockets would draw every port of the range.
	var sockets []net.PacketConn
	_ = node.Do(func() error {
		for range 201 {
			socket, err := net.ListenPacket("udp", ":0")
			if err != nil {
				return err
			}
			sockets = append(sockets, socket)
		}
		return nil
	})
	for _, socket := range sockets {
		if socket.LocalAddr().(*net.UDPAddr).Port == int(nodePort) {
			t.Errorf("a socket drew the NodePort %d", nodePort)
		}
		_ = socket.Close()
	}
	if len(sockets) < 150 {
		t.Errorf("only %d sockets got a port", len(sockets))
	}

	s.Stop(node)
	s.Start(node)
	wantReserved(s, node, both)
	s.Stop(node)
	wantExit(t, s.Exec(node, rig.Flags("--cleanup")), 0, "Removed")
	wantReserved(s, node, "8000")
	if sets := s.Run(node.Host, "ipset list -name"); strings.Contains(sets, "RESERVED") {
		t.Errorf("the record is left: %s", sets)
	}
}

func TestInitReservesTheNodePortsForAConfinedProxy(t *testing.T) {
	s := rig.BeginBare(t)
	node := s.Node2
	s.SetSysctl(node.Host, reservedPorts, "8000")
	s.SetSysctl(node.Host, sourcePortRange, "1024 65535")
	s.Apply(s.Service("web").AsNodePort().WithEndpoints(rig.Ready(s.FarA)))

	wantExit(t, s.Exec(node, rig.Flags("--init-only")), 0, "prepared")
	s.Start(node, rig.Confined())

	wantReserved(s, node, "8000,30000-32767")
	s.Stop(node)
	wantExit(t, s.Exec(node, rig.Flags("--cleanup")), 0, "Removed")
	wantReserved(s, node, "8000")
}

func TestAnExternalIPTakesNoDaemonsPortAmongTheSourcePorts(t *testing.T) {
	const port = 51820
	s := rig.Begin(t)
	target := s.Node1.Addrs.At(port).UDP()
	s.Serve(s.Node1.Host, target)
	squatter := s.Service("squatter").With(onAddressesOf(s.Node1)).WithPort("wireguard", corev1.ProtocolUDP, port, rig.BackendPort)

	s.Apply(squatter.WithEndpoints(rig.Ready(s.FarA)))

	s.Reaches(s.Outside, s.Node1.Addrs.At(rig.ServicePort), s.FarA)
	s.Reaches(s.Outside, target, s.Node1.Host)
}
