//go:build kernel

package nlsock

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// addAddress appends a request that adds the nth test address to an interface.
func addAddress(b *Batch, index uint32, n int) {
	b.Begin(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_EXCL,
		binary.NativeEndian.AppendUint32([]byte{unix.AF_INET, 32, 0, 0}, index))
	b.Addr(unix.IFA_LOCAL, netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}))
}

func addToLoopback(t *testing.T, c *Client, from, to int) {
	t.Helper()
	var b Batch
	for n := from; n < to; n++ {
		addAddress(&b, 1, n)
	}
	if err := errors.Join(c.Send(&b)...); err != nil {
		t.Fatal(err)
	}
}

func dumpAddresses() *Batch {
	var b Batch
	b.Begin(unix.RTM_GETADDR, unix.NLM_F_DUMP, []byte{unix.AF_INET, 0, 0, 0, 0, 0, 0, 0})
	return &b
}

func TestSendTiesEachErrorToItsRequest(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := New(unix.NETLINK_ROUTE)
	defer c.Close()

	errRejected := errors.New("rejected")
	var b Batch
	var want []error
	for n := range 6000 {
		switch {
		case n%499 == 0:
			b.Reject(errRejected)
			want = append(want, errRejected)
		case n%3 == 0 || n >= 900: // the tail would overflow the buffer if it were sent at once
			addAddress(&b, 999, n)
			want = append(want, unix.ENODEV)
		default:
			addAddress(&b, 1, n)
			want = append(want, nil)
		}
	}
	got := c.Send(&b)
	if len(got) != len(want) {
		t.Fatalf("%d results for %d requests", len(got), len(want))
	}
	added := 0
	for i := range want {
		if !errors.Is(got[i], want[i]) {
			t.Fatalf("request %d: got %v, want %v", i, got[i], want[i])
		}
		if want[i] == nil {
			added++
		}
	}
	if n := strings.Count(testutil.Run(t, "ip -4 addr show lo"), "inet 10."); n != added {
		t.Errorf("ip shows %d addresses, want %d", n, added)
	}
}

func TestLostAcksAreNotSuccesses(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := New(unix.NETLINK_ROUTE)
	defer c.Close()
	addToLoopback(t, c, 0, 1)
	if err := unix.SetsockoptInt(c.idle[0].fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1); err != nil {
		t.Fatal(err)
	}
	var b Batch
	for n := range 50 {
		addAddress(&b, 999, n)
	}
	for i, err := range c.Send(&b) {
		if !errors.Is(err, ErrOverflow) {
			t.Fatalf("request %d: got %v, want an overflow", i, err)
		}
	}
	if len(c.idle) != 0 {
		t.Error("the socket that overflowed was kept")
	}
	addToLoopback(t, c, 1, 2)
}

func TestDumpNoticesAWriteAndDoesNotBlockIt(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := New(unix.NETLINK_ROUTE)
	defer c.Close()
	addToLoopback(t, c, 0, 2000)

	attempts := 0
	seen := 0
	err := Retry(func() error {
		attempts++
		seen = 0
		return c.Query(dumpAddresses(), func(uint16, []byte) error {
			seen++
			if attempts == 1 && seen == 1 {
				addToLoopback(t, c, 2000, 2001)
			}
			return nil
		})
	})
	if want := 2001 + 1; err != nil || attempts != 2 || seen != want { // with 127.0.0.1
		t.Errorf("%d addresses in attempt %d and error %v, want %d in attempt 2", seen, attempts, err, want)
	}

	c.Close()
	if err := c.Query(dumpAddresses(), nil); !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestSubscription(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := New(unix.NETLINK_ROUTE)
	defer c.Close()
	s, err := Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_IFADDR)
	if err != nil {
		t.Fatal(err)
	}
	filter := func(keep uint32) {
		if err := s.SetFilter([]unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: keep}}); err != nil {
			t.Fatal(err)
		}
	}
	filter(0)
	addToLoopback(t, c, 1, 2)
	filter(readBufferSize)
	addToLoopback(t, c, 2, 3)
	var got netip.Addr
	err = s.Receive(func(_ uint16, payload []byte) {
		got, _ = netip.AddrFromSlice(Find(Skip(payload, unix.SizeofIfAddrmsg), unix.IFA_LOCAL))
	})
	if err != nil || got.String() != "10.0.0.2" {
		t.Errorf("got %s and %v, want the address added after the filter opened", got, err)
	}

	var shrinkErr error
	err = s.conn.Control(func(fd uintptr) { shrinkErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 1) })
	if err = errors.Join(err, shrinkErr); err != nil {
		t.Fatal(err)
	}
	addToLoopback(t, c, 3, 100)
	if err := s.Receive(func(uint16, []byte) {}); !errors.Is(err, ErrOverflow) {
		t.Errorf("after a flood: %v, want an overflow", err)
	}

	// What was queued before the overflow is gone. The next notification triggers Close from elsewhere.
	addToLoopback(t, c, 100, 101)
	for err = nil; err == nil; {
		err = s.Receive(func(_ uint16, payload []byte) {
			got, _ = netip.AddrFromSlice(Find(Skip(payload, unix.SizeofIfAddrmsg), unix.IFA_LOCAL))
			if got.String() != "10.0.0.100" {
				t.Errorf("got %s after the overflow", got)
			}
			go s.Close()
		})
	}
	if !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
