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

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

var udp4 = Filter{Protocol: unix.IPPROTO_UDP}

func open(t *testing.T) *Client {
	c := New()
	t.Cleanup(c.Close)
	return c
}

// insert adds a flow from port 4000 to port 53, which backend answers from 5353.
func insert(t *testing.T, client, vip, backend, options string) {
	t.Helper()
	testutil.Run(t, "conntrack -I "+options+" -t 600 -s "+client+" -d "+vip+" --sport 4000 --dport 53"+
		" -r "+backend+" -q "+client+" --reply-port-src 5353 --reply-port-dst 4000")
}

func list(t *testing.T) string {
	t.Helper()
	return testutil.Run(t, "conntrack -L -f ipv4; conntrack -L -f ipv6")
}

func TestOnlyStaleUDPFlowsGo(t *testing.T) {
	if !testutil.Isolate(t) {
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
	for filter, want := range map[Filter]int{udp4: 4, {Protocol: unix.IPPROTO_UDP, IPv6: true}: 1} {
		if n, err := open(t).Delete(t.Context(), filter, func(f Flow) bool { return stale[f] }); n != want || err != nil {
			t.Errorf("%+v: deleted %d with error %v, want %d", filter, n, err, want)
		}
	}
	left := list(t)
	if strings.Count(left, "dport=53 ") != 3 || !strings.Contains(left, "ESTABLISHED") ||
		!strings.Contains(left, "10.244.0.6") || !strings.Contains(left, "fd01::6") {
		t.Errorf("left:\n%s", left)
	}
}

func TestAFilterOnRepliesSparesConnections(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	insert(t, "10.0.0.1", "10.96.0.10", "10.96.0.10", "-p tcp --state SYN_SENT")
	insert(t, "10.0.0.2", "10.96.0.10", "10.96.0.10", "-p tcp --state ESTABLISHED --status SEEN_REPLY")
	n, err := open(t).Delete(t.Context(), Filter{Protocol: unix.IPPROTO_TCP, Unreplied: true}, func(Flow) bool { return true })
	if left := list(t); n != 1 || err != nil || !strings.Contains(left, "ESTABLISHED") {
		t.Errorf("deleted %d with error %v, and left:\n%s", n, err, left)
	}
}

func TestAFlowThatMovedDuringTheScanStays(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.5", "-p udp")
	n, err := open(t).Delete(t.Context(), udp4, func(f Flow) bool {
		if f.Backend != addrPort("10.244.0.5:5353") {
			return false
		}
		testutil.Run(t, "conntrack -D -s 10.0.0.1")
		insert(t, "10.0.0.1", "10.96.0.10", "10.244.0.6", "-p udp")
		return true
	})
	if left := list(t); n != 0 || err != nil || !strings.Contains(left, "10.244.0.6") {
		t.Errorf("deleted %d with error %v, and left:\n%s", n, err, left)
	}
}

func TestDeletingDuringALongDumpMissesNothing(t *testing.T) {
	if !testutil.Isolate(t) {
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
	n, err := c.Delete(ctx, udp4, func(Flow) bool {
		seen++
		if seen == cancelAfter {
			cancel()
		}
		return true
	})
	if n != cancelAfter || !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled scan deleted %d with error %v, want %d", n, err, cancelAfter)
	}
	if got := testutil.Run(t, "conntrack -C"); got != strconv.Itoa(flows-cancelAfter) {
		t.Errorf("%s flows after the cancelled scan", got)
	}

	if n, err := c.Delete(t.Context(), udp4, func(Flow) bool { return true }); n != flows-cancelAfter || err != nil {
		t.Errorf("deleted %d with error %v, want %d", n, err, flows-cancelAfter)
	}
	if left := list(t); left != "" {
		t.Errorf("%d flows are left", strings.Count(left, "\n")+1)
	}
}

func TestMissingPrivilegeIsNamed(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.DropPrivileges(t)
	if _, err := open(t).Delete(t.Context(), udp4, func(Flow) bool { return true }); !errors.Is(err, os.ErrPermission) {
		t.Errorf("got %v", err)
	}
}
