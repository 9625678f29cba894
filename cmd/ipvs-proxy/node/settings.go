package node

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// With its stock timeout, IPVS forgets an idle TCP connection long before the
// first keepalive, which is due after 7,200 s, and then resets it.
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

// Ensure writes the settings that are wrong, and names them. It also fails if a legacy FORWARD
// chain would drop every reply and cannot be written, so that the proxy does not take such a node over.
func (s *settings) Ensure() (changed []string, err error) {
	changed, sysctlErr := s.Sysctls.Ensure()
	have, err := s.ipvs.Timeouts()
	if want := wantedTimeouts(s.timeouts, have); err == nil && want != have {
		if err = s.ipvs.SetTimeouts(want); err == nil {
			changed = append(changed, fmt.Sprintf("IPVS timeouts tcp=%v tcpfin=%v udp=%v", want.TCP, want.TCPFin, want.UDP))
		}
	}
	return changed, errors.Join(sysctlErr, err, xtables.CheckAccepts())
}

// wantedTimeouts leaves the kernel's value where none is configured.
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
