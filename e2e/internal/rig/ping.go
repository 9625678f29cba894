package rig

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// A Pinger is one run of ping: all its echo requests have the same identifier, so conntrack sees one flow.
type Pinger struct {
	from     *Host
	to       netip.Addr
	conn     *net.IPConn
	sequence uint16
}

// pingIdentifier is in all echo requests. The pingers of one host differ in their destination.
const pingIdentifier = 0x4950

// Pingers returns a Pinger for each of the target's addresses.
func (s *Scenario) Pingers(from *Host, target Target) (pingers []*Pinger) {
	s.t.Helper()
	for network, addr := range map[string]netip.Addr{"ip4:1": target.Addrs.V4, "ip6:58": target.Addrs.V6} {
		p := &Pinger{from: from, to: addr}
		s.check(from.Do(func() (err error) {
			p.conn, err = net.DialIP(network, nil, &net.IPAddr{IP: addr.AsSlice()})
			return err
		}))
		s.atEnd(p.conn.Close)
		pingers = append(pingers, p)
	}
	return pingers
}

// PingAnswered fails the test unless each Pinger's next request is answered.
func (s *Scenario) PingAnswered(pingers ...*Pinger) {
	s.t.Helper()
	for _, p := range pingers {
		if err := p.ping(patience); err != nil {
			s.t.Fatalf("%s pings %s: %v", p.from, p.to, err)
		}
	}
}

// PingUnanswered fails the test if a Pinger's next request gets an echo reply.
func (s *Scenario) PingUnanswered(pingers ...*Pinger) {
	s.t.Helper()
	for _, p := range pingers {
		if p.ping(300*time.Millisecond) == nil {
			s.t.Fatalf("%s answers the ping of %s", p.to, p.from)
		}
	}
}

func (p *Pinger) ping(timeout time.Duration) error {
	requestType := byte(8)
	replyType := byte(0)
	if p.to.Is6() {
		requestType = 128
		replyType = 129
	}
	p.sequence++
	request := []byte{requestType, 0, 0, 0}
	request = binary.BigEndian.AppendUint16(request, pingIdentifier)
	request = binary.BigEndian.AppendUint16(request, p.sequence)
	// This is ICMP's checksum, since the sum is too small to carry. The kernel computes ICMPv6's itself.
	binary.BigEndian.PutUint16(request[2:], ^(uint16(requestType)<<8 + pingIdentifier + p.sequence))

	_ = p.conn.SetDeadline(time.Now().Add(timeout))
	if _, err := p.conn.Write(request); err != nil {
		return err
	}
	reply := make([]byte, 1500)
	for {
		n, _, err := p.conn.ReadFromIP(reply)
		if err != nil {
			return fmt.Errorf("no echo reply: %w", err)
		}
		if n == len(request) && reply[0] == replyType && binary.BigEndian.Uint16(reply[6:]) == p.sequence {
			return nil
		}
	}
}
