package rig

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// Arrivals sends datagrams on a UDP flow, and returns how many of them each backend has received. It waits for no reply.
func (s *Scenario) Arrivals(flow *Flow, datagrams int, backends ...*Host) []int {
	s.t.Helper()
	before := s.datagramsReceived(backends)
	_ = flow.conn.SetDeadline(time.Now().Add(patience))
	for range datagrams {
		_, err := flow.conn.Write([]byte("\n"))
		s.check(err)
		time.Sleep(time.Millisecond)
	}
	counts := make([]int, len(backends))
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		missing := datagrams
		for i, after := range s.datagramsReceived(backends) {
			counts[i] = after - before[i]
			missing -= counts[i]
		}
		if missing <= 0 {
			break
		}
	}
	return counts
}

var inDatagrams = regexp.MustCompile(`(?m)^(?:Udp:|Udp6InDatagrams)\s+(\d+)`)

// datagramsReceived returns how many UDP datagrams the programs of each host have read so far.
func (s *Scenario) datagramsReceived(hosts []*Host) []int {
	counts := make([]int, len(hosts))
	for i, h := range hosts {
		var text []byte
		s.check(h.Do(func() error {
			ipv4, err4 := os.ReadFile("/proc/thread-self/net/snmp")
			ipv6, err6 := os.ReadFile("/proc/thread-self/net/snmp6")
			text = slices.Concat(ipv4, ipv6)
			return errors.Join(err4, err6)
		}))
		for _, match := range inDatagrams.FindAllSubmatch(text, -1) {
			n, err := strconv.Atoi(string(match[1]))
			s.check(err)
			counts[i] += n
		}
	}
	return counts
}
