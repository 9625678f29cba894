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

// This file asks for the parts of IPVS that a kernel may be built without.

var (
	// ErrNoIPv6 reports that IPVS refuses every IPv6 virtual server.
	ErrNoIPv6 = errors.New("this kernel's IPVS has no IPv6 (CONFIG_IP_VS_IPV6)")
	// ErrNoSCTP reports that IPVS accepts SCTP virtual servers, and gives them no packet.
	ErrNoSCTP = errors.New("this kernel's IPVS has no SCTP (CONFIG_IP_VS_PROTO_SCTP)")
)

// No Service has these addresses. They are from the prefixes for documentation (RFC 5737) and to discard (RFC 6666).
var (
	trialKey4 = Key{Addr: netip.MustParseAddrPort("192.0.2.0:9"), Protocol: TCP}
	trialKey6 = Key{Addr: netip.MustParseAddrPort("[100::1]:9"), Protocol: TCP}
)

// CheckIPv6 fails with ErrNoIPv6 if IPVS lacks that family. It changes nothing.
func (c *Client) CheckIPv6() error {
	_, _, err := c.VirtualServer(trialKey6)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return ErrNoIPv6
	}
	return err
}

// trySchedulerInIPv4 creates a virtual server, and deletes it in the same batch. An IPv4 request
// cannot be made to fail after the kernel has looked for the scheduler.
func (c *Client) trySchedulerInIPv4(name string) error {
	trial := []Op{
		{Verb: CreateVirtual, Key: trialKey4, Settings: Settings{Scheduler: name}},
		{Verb: DeleteVirtual, Key: trialKey4},
	}
	err := errors.Join(c.apply(trial)...)
	if errors.Is(err, unix.EEXIST) {
		err = errors.Join(c.apply(trial)...) // another trial had left the virtual server, and this one has deleted it
	}
	return err
}

// CheckSCTP fails with ErrNoSCTP if the IPVS that is loaded lacks that protocol. No request
// tells that, so it reads the names of the kernel's functions, which takes a moment.
func CheckSCTP() error {
	symbols, err := os.Open("/proc/kallsyms")
	if err != nil {
		return fmt.Errorf("cannot tell whether IPVS has SCTP: %w", err)
	}
	defer symbols.Close()
	return findSCTP(symbols)
}

// findSCTP looks for the function that schedules a protocol's connections. A compiler may add to its name.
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
