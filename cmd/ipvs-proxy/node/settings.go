package node

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
)

// IPVS forgets an idle TCP connection after 900 s (tcp_timeouts in net/netfilter/ipvs/ip_vs_proto_tcp.c), and the
// connection is then reset. The first TCP keepalive is due only after 7,200 s, so the proxy raises the timeout
// above that.
const (
	stockTCPTimeout  = 900 * time.Second
	raisedTCPTimeout = 7500 * time.Second
)

// settings keeps the sysctls and the IPVS timeouts right.
type settings struct {
	Sysctls *host.Sysctls

	ipvs     *ipvs.Client
	timeouts ipvs.Timeouts // as configured
}

// Ensure writes the settings that are wrong, and returns their names. It also fails if a FORWARD chain in the
// legacy iptables backend would drop every reply and cannot be written. That error keeps the proxy from taking
// such a node over.
func (s *settings) Ensure() (changed []string, err error) {
	changed, sysctlErr := s.Sysctls.Ensure()
	have, err := s.ipvs.Timeouts()
	if want := wantedTimeouts(s.timeouts, have); err == nil && want != have {
		if err = s.ipvs.SetTimeouts(want); err == nil {
			changed = append(changed, fmt.Sprintf("IPVS timeouts tcp=%v tcpfin=%v udp=%v", want.TCP, want.TCPFin, want.UDP))
		}
	}
	return changed, errors.Join(sysctlErr, err, hostfirewall.CheckLegacyForward())
}

// wantedTimeouts returns the configured timeouts, and the kernel's value for each timeout that is not configured. The
// exception is a TCP timeout that is not configured and has the kernel's default value: it becomes raisedTCPTimeout.
func wantedTimeouts(configured, have ipvs.Timeouts) ipvs.Timeouts {
	if have.TCP == stockTCPTimeout {
		have.TCP = raisedTCPTimeout
	}
	return ipvs.Timeouts{
		TCP:    cmp.Or(configured.TCP.Truncate(time.Second), have.TCP),
		TCPFin: cmp.Or(configured.TCPFin.Truncate(time.Second), have.TCPFin),
		UDP:    cmp.Or(configured.UDP.Truncate(time.Second), have.UDP),
	}
}
