package rig

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// ComeInBy routes the target's addresses from the host Outside to a node, as a router or MetalLB would.
func (s *Scenario) ComeInBy(node *Node, target Target) {
	s.t.Helper()
	s.Run(s.Outside, "ip route replace %s via %s; ip route replace %s via %s", target.Addrs.V4, node.Addrs.V4, target.Addrs.V6, node.Addrs.V6)
}

// HoldSpread opens flows from the host Outside, in TCP and UDP and in both families. For each protocol
// and family it opens atLeast flows or more, until every backend has a flow.
// Every backend must see the client's own address.
func (s *Scenario) HoldSpread(target Target, atLeast int, backends ...*Host) (held []HeldFlow) {
	s.t.Helper()
	path := From(s.Outside, target).Reaches(backends...).As(s.Outside)
	for _, target := range tcpAndUDP(target) {
		seen := map[netip.Addr]bool{}
		for n := 0; n < atLeast || len(seen) < len(backends); n++ {
			if n > atLeast+100 {
				s.t.Fatalf("%s: answered only by %v, want %v", target, slices.Collect(maps.Keys(seen)), backends)
			}
			flow := s.Open(s.Outside, target)
			answer, err := flow.ask(patience)
			if err := s.onPath(path, answer, err); err != nil {
				s.t.Fatalf("%s: %v", flow, err)
			}
			seen[answer.Backend.Addr()] = true
			held = append(held, HeldFlow{flow, answer})
		}
	}
	return held
}

// Close ends the flow.
func (h HeldFlow) Close() { h.flow.Close() }

// Keeps fails the test unless each flow still has its first backend, and that backend still sees the same client address.
func (s *Scenario) Keeps(held []HeldFlow) {
	s.t.Helper()
	for _, h := range held {
		if answer, err := h.flow.ask(patience); err != nil {
			s.t.Fatalf("%s, on %s: %v", h.flow, s.nameOf(h.first.Backend.Addr()), err)
		} else if answer != h.first {
			s.t.Fatalf("%s went from %+v to %+v", h.flow, h.first, answer)
		}
	}
}

// Streams returns the held flows without the UDP flows.
func Streams(held []HeldFlow) []HeldFlow {
	return slices.DeleteFunc(slices.Clone(held), func(h HeldFlow) bool { return h.flow.target.Protocol == corev1.ProtocolUDP })
}

// Uploads sends a request that fills many segments, and fails the test unless it is answered.
func (s *Scenario) Uploads(flow *Flow) {
	s.t.Helper()
	_, err := flow.conn.Write([]byte(strings.Repeat("x", 30_000)))
	if err == nil {
		_, err = flow.ask(patience)
	}
	if err != nil {
		s.t.Fatalf("an upload on %s: %v", flow, err)
	}
}

// DiscoversPath repeats a datagram of this size until it is answered. Early tries may be lost to path MTU discovery.
func (s *Scenario) DiscoversPath(flow *Flow, size int) {
	s.t.Helper()
	s.Eventually(func() error {
		_ = flow.conn.SetDeadline(time.Now().Add(silence)) // fails only once closed
		_, err := flow.conn.Write(make([]byte, size))
		if err == nil {
			_, err = flow.conn.Read(make([]byte, 128))
		}
		if err != nil {
			return fmt.Errorf("%d bytes on %s: %w", size, flow, err)
		}
		return nil
	})
}

// ReportTooBig sends an ICMP error from the client of a UDP flow, as a router on the path would.
// The error says that a reply was larger than mtu.
func (s *Scenario) ReportTooBig(flow *Flow, mtu uint16) {
	s.t.Helper()
	s.ReportTooBigTo(flow.target.AddrPort().Addr(), flow, mtu)
}

// AnswersWrapped has sender wrap a datagram from Outside to target in an outer IP header, and send it to endpoint.
// It reports whether Outside gets an answer.
func (s *Scenario) AnswersWrapped(sender, endpoint *Host, target Target) bool {
	s.t.Helper()
	flow := s.Open(s.Outside, target.UDP())
	network := "ip4:4"
	if target.Family == corev1.IPv6Protocol {
		network = "ip6:41"
	}
	s.check(sender.sendRaw(network, endpoint.Addrs.In(target.Family), datagram(netip.MustParseAddrPort(flow.conn.LocalAddr().String()), target.AddrPort())))
	s.check(flow.conn.SetDeadline(time.Now().Add(2 * silence)))
	_, err := flow.conn.Read(make([]byte, 128))
	return err == nil
}

// AnswersGUE has sender wrap a datagram from Outside to target in GUE, and send it to via.
// It reports whether Outside gets an answer.
func (s *Scenario) AnswersGUE(sender *Host, via, target Target) bool {
	s.t.Helper()
	flow := s.Open(s.Outside, target.UDP())
	inner := datagram(netip.MustParseAddrPort(flow.conn.LocalAddr().String()), target.AddrPort())
	_, err := s.Open(sender, via.UDP()).conn.Write(append([]byte{0, syscall.IPPROTO_IPIP, 0, 0}, inner...))
	s.check(errors.Join(err, flow.conn.SetDeadline(time.Now().Add(2*silence))))
	_, err = flow.conn.Read(make([]byte, 128))
	return err == nil
}

func (h *Host) sendRaw(network string, to netip.Addr, payload []byte) error {
	return h.Do(func() error {
		conn, err := net.DialIP(network, nil, &net.IPAddr{IP: to.AsSlice()})
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(payload)
		return err
	})
}

// datagram returns a whole IP packet with two bytes of UDP payload.
func datagram(from, to netip.AddrPort) []byte {
	const length, hops = 10, 64
	addrs := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice())
	udp := append(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, from.Port()), to.Port()), 0, length, 0, 0, '?', '\n')
	binary.BigEndian.PutUint16(udp[6:], checksum(slices.Concat(addrs, []byte{0, syscall.IPPROTO_UDP, 0, length}, udp)))
	if from.Addr().Is6() {
		return slices.Concat([]byte{0x60, 0, 0, 0, 0, length, syscall.IPPROTO_UDP, hops}, addrs, udp)
	}
	header := slices.Concat([]byte{0x45, 0, 0, 20 + length, 0, 0, 0, 0, hops, syscall.IPPROTO_UDP, 0, 0}, addrs)
	binary.BigEndian.PutUint16(header[10:], checksum(header))
	return append(header, udp...)
}
