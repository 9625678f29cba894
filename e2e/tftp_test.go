//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const tftpPort = 69

func listenUDP(t *testing.T, h *rig.Host, port int) (conn *net.UDPConn) {
	must(t, h.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port})
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	return conn
}

// passDatagram sends a datagram, and returns the source with which it arrives.
func passDatagram(text string, from *net.UDPConn, to netip.AddrPort, receiver *net.UDPConn) (netip.AddrPort, error) {
	if _, err := from.WriteToUDPAddrPort([]byte(text), to); err != nil {
		return netip.AddrPort{}, err
	}
	if err := receiver.SetDeadline(time.Now().Add(5 * time.Second)); err != nil {
		return netip.AddrPort{}, err
	}
	_, source, err := receiver.ReadFromUDPAddrPort(make([]byte, 64))
	return netip.AddrPortFrom(source.Addr().Unmap(), source.Port()), err
}

// fetchByTFTP plays both ends of a transfer's start. The first block must come from the address that was asked.
func fetchByTFTP(client *net.UDPConn, asked netip.AddrPort, control, data *net.UDPConn) error {
	peer, err := passDatagram("\x00\x01file\x00octet\x00", client, asked, control)
	if err != nil {
		return fmt.Errorf("the request: %w", err)
	}
	server, err := passDatagram("\x00\x03\x00\x01block", data, peer, client)
	if err != nil {
		return fmt.Errorf("the first block: %w", err)
	}
	if server.Addr() != asked.Addr() {
		return fmt.Errorf("the first block came from %s", server)
	}
	if _, err := passDatagram("\x00\x04\x00\x01", client, server, data); err != nil {
		return fmt.Errorf("the acknowledgment: %w", err)
	}
	return nil
}

// A TFTP server answers from a new port, which conntrack's helper expects (kubernetes#26718).
func TestTFTPWorksWithItsHelper(t *testing.T) {
	s := rig.Begin(t)
	s.Run(s.Node1.Host, "modprobe nf_nat_tftp")
	addNeighbourTable(s, s.Node1, `ct helper boot { type "tftp" protocol udp; }
		chain in { type filter hook prerouting priority mangle; udp dport %d ct helper set "boot"; }`, tftpPort)
	masqueraded := balancerOf(s, "masqueraded", s.PodA).WithPort("tftp", corev1.ProtocolUDP, tftpPort, tftpPort)
	local := balancerOf(s, "local", s.PodA).WithPort("tftp", corev1.ProtocolUDP, tftpPort, tftpPort).With(policyExternalLocal)
	s.Apply(masqueraded, local)
	waitBalancerBound(s, s.Node1, masqueraded)
	waitBalancerBound(s, s.Node1, local)
	control := listenUDP(t, s.PodA, tftpPort)

	for _, path := range []struct {
		from   *rig.Host
		target rig.Target
	}{
		{s.Client, local.ClusterIP()},
		{s.Client, local.LoadBalancerIP()},
		{s.Outside, local.LoadBalancerIP()},
		{s.Outside, masqueraded.LoadBalancerIP()},
	} {
		for _, target := range path.target.At(tftpPort).BothFamilies() {
			client := listenUDP(t, path.from, 0)
			for file := range 2 { // from one port, as a boot loader asks
				if err := fetchByTFTP(client, target.AddrPort(), control, listenUDP(t, s.PodA, 0)); err != nil {
					t.Errorf("file %d, from %s to %s: %v", file, path.from, target.UDP(), err)
				}
			}
		}
	}

	// The same client's next server is no Service.
	client := listenUDP(t, s.Client, 0)
	must(t, fetchByTFTP(client, local.ClusterIP().At(tftpPort).AddrPort(), control, listenUDP(t, s.PodA, 0)))
	must(t, fetchByTFTP(client, s.FarA.Addrs.At(tftpPort).AddrPort(), listenUDP(t, s.FarA, tftpPort), listenUDP(t, s.FarA, 0)))
}
