//go:build kernel

package conntrack

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/kerneltest"
	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

func open(t *testing.T) *Client {
	c := New()
	t.Cleanup(c.Close)
	return c
}

// insert adds a flow from port 4000 to port 53, which backend answers from 5353.
func insert(t *testing.T, client, vip, backend, options string) {
	t.Helper()
	kerneltest.Run(t, "conntrack -I "+options+" -t 600 -s "+client+" -d "+vip+" --sport 4000 --dport 53"+
		" -r "+backend+" -q "+client+" --reply-port-src 5353 --reply-port-dst 4000")
}

func list(t *testing.T) string {
	t.Helper()
	return kerneltest.Run(t, "conntrack -L -f ipv4; conntrack -L -f ipv6")
}

func TestOnlyStaleUDPFlowsGo(t *testing.T) {
	if !kerneltest.Isolate(t) {
		return
	}
	insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.5", "-p udp")
	insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.5", "-p udp --zone 7")
	insert(t, "10.0.0.2", "10.96.0.10", "10.244.0.5", "-p udp --orig-zone 8")
	insert(t, "10.0.0.3", "10.96.0.10", "10.244.0.5", "-p udp --reply-zone 9")
	insert(t, "fd02::1", "fd00::a", "fd01::5", "-p udp")
	// These stay.
	insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.5", "-p tcp --state ESTABLISHED")
	insert(t, "10.0.0.4", "10.96.0.10", "10.244.0.6", "-p udp")
	insert(t, "fd02::2", "fd00::a", "fd01::6", "-p udp")

	stale := map[Flow]bool{
		{Destination: addrPort("10.96.0.10:53"), Backend: addrPort("10.244.0.5:5353")}: true,
		{Destination: addrPort("[fd00::a]:53"), Backend: addrPort("[fd01::5]:5353")}:   true,
	}
	if n, err := open(t).DeleteUDP(t.Context(), func(f Flow) bool { return stale[f] }); n != 5 || err != nil {
		t.Errorf("deleted %d with error %v, want 5", n, err)
	}
	left := list(t)
	if strings.Count(left, "dport=53 ") != 3 || !strings.Contains(left, "ESTABLISHED") ||
		!strings.Contains(left, "10.244.0.6") || !strings.Contains(left, "fd01::6") {
		t.Errorf("left:\n%s", left)
	}
}

func TestAFlowThatMovedDuringTheScanStays(t *testing.T) {
	if !kerneltest.Isolate(t) {
		return
	}
	insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.5", "-p udp")
	n, err := open(t).DeleteUDP(t.Context(), func(f Flow) bool {
		if f.Backend != addrPort("10.244.0.5:5353") {
			return false
		}
		kerneltest.Run(t, "conntrack -D -s 10.0.0.1")
		insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.6", "-p udp")
		return true
	})
	if left := list(t); n != 0 || err != nil || !strings.Contains(left, "10.244.0.6") {
		t.Errorf("deleted %d with error %v, and left:\n%s", n, err, left)
	}
}

func TestDeletingDuringALongDumpMissesNothing(t *testing.T) {
	if !kerneltest.Isolate(t) {
		return
	}
	const flows, cancelAfter = 10000, 10
	c := open(t)
	var b nlsock.Batch
	for i := range flows {
		client := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 4000)
		putEntry(&b, udpEntry(client, "10.96.0.10:53", "10.244.0.5:5353"))
	}
	if err := errors.Join(c.nl.Send(&b)...); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seen := 0
	n, err := c.DeleteUDP(ctx, func(Flow) bool {
		if seen++; seen == cancelAfter {
			cancel()
		}
		return true
	})
	if n != cancelAfter || !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled scan deleted %d with error %v, want %d", n, err, cancelAfter)
	}
	if got := kerneltest.Run(t, "conntrack -C"); got != strconv.Itoa(flows-cancelAfter) {
		t.Errorf("%s flows after the cancelled scan", got)
	}

	if n, err := c.DeleteUDP(t.Context(), func(Flow) bool { return true }); n != flows-cancelAfter || err != nil {
		t.Errorf("deleted %d with error %v, want %d", n, err, flows-cancelAfter)
	}
	if left := list(t); left != "" {
		t.Errorf("%d flows are left", strings.Count(left, "\n")+1)
	}
}

func TestMissingPrivilegeIsNamed(t *testing.T) {
	if !kerneltest.Isolate(t) {
		return
	}
	kerneltest.DropPrivileges(t)
	if _, err := open(t).DeleteUDP(t.Context(), func(Flow) bool { return true }); !errors.Is(err, os.ErrPermission) {
		t.Errorf("got %v", err)
	}
}
