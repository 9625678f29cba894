package rig

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Frozen pauses the node's proxy while f runs, so that the proxy cannot repair anything.
func (s *Scenario) Frozen(node *Node, f func()) {
	node.proxy.process.Signal(syscall.SIGSTOP)
	defer node.proxy.process.Signal(syscall.SIGCONT)
	f()
}

// AskFrom asks once over TCP or UDP, with a source address or port of the scenario's choice.
func (h *Host) AskFrom(source netip.AddrPort, target Target) (Answer, error) {
	dialer := net.Dialer{Timeout: silence, LocalAddr: net.TCPAddrFromAddrPort(source)}
	if target.Protocol == corev1.ProtocolUDP {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(source)
	}
	f := &Flow{from: h, target: target}
	err := h.Do(func() (err error) {
		f.conn, err = dialer.Dial(strings.ToLower(string(target.Protocol)), target.AddrPort().String())
		return err
	})
	if err != nil {
		return Answer{}, err
	}
	defer f.Close()
	return f.ask(silence)
}

// AnswersDatagram sends a datagram of this size on a UDP flow, and fails the test unless it is answered.
func (s *Scenario) AnswersDatagram(flow *Flow, size int) {
	s.t.Helper()
	s.check(flow.conn.SetDeadline(time.Now().Add(patience)))
	_, err := flow.conn.Write(make([]byte, size))
	if err == nil {
		_, err = flow.conn.Read(make([]byte, 128))
	}
	if err != nil {
		s.t.Errorf("%d bytes on %s: %v", size, flow, err)
	}
}

// SendStray has one end of a TCP flow, its client or its backend, send a
// segment from far outside the window.
func (s *Scenario) SendStray(flow *Flow, sender *Host) {
	s.t.Helper()
	network := "ip4:tcp"
	if flow.target.Family == corev1.IPv6Protocol {
		network = "ip6:tcp"
	}
	own := netip.MustParseAddrPort(flow.conn.LocalAddr().String())
	if sender != flow.from {
		own = sender.Addrs.At(BackendPort).In(flow.target.Family).AddrPort()
	}
	var raw *net.IPConn
	s.check(sender.Do(func() (err error) {
		raw, err = net.ListenIP(network, &net.IPAddr{IP: own.Addr().AsSlice()})
		return err
	}))
	defer raw.Close()

	// Make one exchange first. The stray segment is built from the last data segment that the sender receives.
	answer, err := flow.ask(patience)
	s.check(err)
	peer := answer.Client
	if sender == flow.from {
		peer = flow.target.AddrPort()
	}
	ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, peer.Port()), own.Port())
	s.check(raw.SetDeadline(time.Now().Add(patience)))
	got := make([]byte, 256)
	data := 0
	for data == 0 || !slices.Equal(got[:4], ports) {
		n, _, err := raw.ReadFromIP(got)
		if err != nil {
			s.t.Fatalf("%s saw no segment of %s: %v", sender, flow, err)
		}
		data = n - int(got[12]>>4)*4
	}
	stray := slices.Concat(ports[2:], ports[:2])
	stray = binary.BigEndian.AppendUint32(stray, binary.BigEndian.Uint32(got[8:])+1<<30)
	stray = binary.BigEndian.AppendUint32(stray, binary.BigEndian.Uint32(got[4:])+uint32(data))
	const headerWords, pushAndAck = 5 << 4, 0x18
	stray = append(stray, headerWords, pushAndAck, 1, 0, 0, 0, 0, 0, '?', '?')
	pseudoHeader := slices.Concat(own.Addr().AsSlice(), peer.Addr().AsSlice(), []byte{0, syscall.IPPROTO_TCP, 0, byte(len(stray))})
	binary.BigEndian.PutUint16(stray[16:], checksum(append(pseudoHeader, stray...)))
	// EPERM means that the sender's own netfilter rules dropped the segment.
	if _, err := raw.WriteToIP(stray, &net.IPAddr{IP: peer.Addr().AsSlice()}); !errors.Is(err, syscall.EPERM) {
		s.check(err)
	}
}

// checksum is the Internet checksum of an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum>>16 + sum)
}

// Survives marks the test as failed if backend no longer answers on the flow. The scenario goes on either way.
// The argument what names the preceding event in the failure message.
func (s *Scenario) Survives(flow *Flow, backend *Host, what string) {
	s.t.Helper()
	if answer, err := flow.ask(patience); !backend.Addrs.Has(answer.Backend.Addr()) {
		s.t.Errorf("%s, after %s: %s", flow, what, s.describe(answer, err))
	}
}
