package rig

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// The flags of a forged TCP segment.
const (
	SYN = 0x02
	ACK = 0x10
)

// ForgeSegments sends one TCP segment for each value in flags, from a port on which the host has no socket.
func (s *Scenario) ForgeSegments(from *Host, port uint16, target Target, flags ...byte) {
	s.t.Helper()
	to := target.AddrPort()
	network := "ip4:tcp"
	if to.Addr().Is6() {
		network = "ip6:tcp"
	}
	for _, set := range flags {
		const headerWords = 5
		segment := make([]byte, 4*headerWords)
		binary.BigEndian.PutUint16(segment, port)
		binary.BigEndian.PutUint16(segment[2:], to.Port())
		segment[12] = headerWords << 4
		segment[13] = set
		pseudoHeader := slices.Concat(from.Addrs.In(target.Family).AsSlice(), to.Addr().AsSlice(), []byte{0, syscall.IPPROTO_TCP, 0, byte(len(segment))})
		binary.BigEndian.PutUint16(segment[16:], checksum(append(pseudoHeader, segment...)))
		s.check(from.sendRaw(network, to.Addr(), segment))
	}
}

// ReportTooBigTo is like ReportTooBig, but sends the ICMP error to the given address.
func (s *Scenario) ReportTooBigTo(to netip.Addr, flow *Flow, mtu uint16) {
	s.t.Helper()
	server := flow.target.AddrPort()
	network := "ip4:icmp"
	header := []byte{3, 4, 0, 0, 0, 0}
	if server.Addr().Is6() {
		network = "ip6:ipv6-icmp"
		header = []byte{2, 0, 0, 0, 0, 0}
	}
	message := append(binary.BigEndian.AppendUint16(header, mtu), datagram(server, flow.Source())...)
	if server.Addr().Is4() { // for ICMPv6, the kernel computes the checksum
		binary.BigEndian.PutUint16(message[2:], checksum(message))
	}
	s.check(flow.from.sendRaw(network, to, message))
}

// AskOn sends one request on an open flow, and fails the test unless it is answered.
func (s *Scenario) AskOn(flow *Flow) Answer {
	s.t.Helper()
	answer, err := flow.ask(patience)
	if err != nil {
		s.t.Fatalf("%s: %v", flow, err)
	}
	return answer
}

// ForgeSources sends one IPv4 datagram to the target from each of count addresses, starting at first.
func (s *Scenario) ForgeSources(from *Host, first netip.Addr, count int, target Target) {
	s.t.Helper()
	to := target.AddrPort()
	s.check(from.Do(func() error {
		conn, err := net.DialIP("ip4:255", nil, &net.IPAddr{IP: to.Addr().AsSlice()}) // IPPROTO_RAW: we write the IP header
		if err != nil {
			return err
		}
		defer conn.Close()
		source := first
		for range count {
			if _, err := conn.Write(datagram(netip.AddrPortFrom(source, 4000), to)); err != nil {
				return err
			}
			source = source.Next()
		}
		return nil
	}))
}
