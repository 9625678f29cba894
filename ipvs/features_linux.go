package ipvs

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// This file detects the parts of IPVS that a kernel may be built without.

var (
	// ErrNoIPv6 reports that IPVS refuses every IPv6 virtual server.
	ErrNoIPv6 = errors.New("this kernel's IPVS has no IPv6 (CONFIG_IP_VS_IPV6)")
	// ErrNoSCTP reports that IPVS accepts SCTP virtual servers, but never passes a packet to them.
	ErrNoSCTP = errors.New("this kernel's IPVS has no SCTP (CONFIG_IP_VS_PROTO_SCTP)")
)

// The checks use these keys for their trial requests. No Service has such an address:
// the prefixes are reserved for documentation (RFC 5737) and for discarding (RFC 6666).
var (
	trialKey4 = Key{Addr: netip.MustParseAddrPort("192.0.2.0:9"), Protocol: TCP}
	trialKey6 = Key{Addr: netip.MustParseAddrPort("[100::1]:9"), Protocol: TCP}
)

// CheckIPv6 fails with ErrNoIPv6 if the kernel's IPVS was built without IPv6. It changes nothing.
func (c *Client) CheckIPv6() error {
	_, _, err := c.VirtualServer(trialKey6)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return ErrNoIPv6
	}
	return err
}

// trySchedulerInIPv4 checks a scheduler on a kernel whose IPVS has no IPv6. It creates a virtual server and deletes it in
// the same batch, because no IPv4 request can be made to fail after ip_vs_add_service has looked up the scheduler.
func (c *Client) trySchedulerInIPv4(name string) error {
	trial := []Op{
		{Verb: CreateVirtual, Key: trialKey4, Settings: Settings{Scheduler: name}},
		{Verb: DeleteVirtual, Key: trialKey4},
	}
	err := errors.Join(c.apply(trial)...)
	if errors.Is(err, unix.EEXIST) {
		err = errors.Join(c.apply(trial)...) // an earlier trial had left its virtual server behind, and the first batch deleted it
	}
	return err
}

// CheckSCTP fails with ErrNoSCTP if the loaded IPVS was built without SCTP. No netlink request
// reports that, so CheckSCTP searches the kernel's symbols in /proc/kallsyms, which takes a moment.
func CheckSCTP() error {
	symbols, err := os.Open("/proc/kallsyms")
	if err != nil {
		return fmt.Errorf("cannot tell whether IPVS has SCTP: %w", err)
	}
	defer symbols.Close()
	return findSCTP(symbols)
}

// findSCTP searches the kernel's symbols for sctp_conn_schedule, IPVS's function that schedules SCTP connections.
// tcp_conn_schedule shows that the list covers IPVS at all. A compiler may add a suffix to either name.
func findSCTP(symbols io.Reader) error {
	hasTCP := false
	lines := bufio.NewScanner(symbols)
	for lines.Scan() {
		if bytes.Contains(lines.Bytes(), []byte(" sctp_conn_schedule")) {
			return nil
		}
		hasTCP = hasTCP || bytes.Contains(lines.Bytes(), []byte(" tcp_conn_schedule"))
	}
	switch {
	case lines.Err() != nil:
		return fmt.Errorf("cannot tell whether IPVS has SCTP: %w", lines.Err())
	case !hasTCP:
		return errors.New("cannot tell whether IPVS has SCTP: /proc/kallsyms does not list IPVS")
	}
	return ErrNoSCTP
}
