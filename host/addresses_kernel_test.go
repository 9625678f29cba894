//go:build kernel

package host

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// follow opens a watcher, runs a shell line, and only then lets the watcher read its notifications.
func follow(t *testing.T, meanwhile string) *AddressWatcher {
	t.Helper()
	w, err := WatchAddresses(zaptest.NewLogger(t))
	if err != nil {
		t.Fatal(err)
	}
	testutil.Run(t, meanwhile)
	done := make(chan struct{})
	go func() { w.Run(t.Context()); close(done) }()
	t.Cleanup(func() { <-done; w.Close() })
	return w
}

// await waits for notifications until the watcher has these addresses, besides loopback.
func await(t *testing.T, w *AddressWatcher, want string) {
	t.Helper()
	for {
		got := slices.DeleteFunc(w.Addrs(), netip.Addr.IsLoopback)
		slices.SortFunc(got, netip.Addr.Compare)
		if fmt.Sprint(got) == want {
			return
		}
		select {
		case <-w.Changed():
		case <-time.After(20 * time.Second):
			t.Fatalf("the addresses are %v, want %s", got, want)
		}
	}
}

func TestFollowsAllDevicesButOurs(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, `ip link add eth0 up type veth peer name kube-ipvs0
		ip addr add 192.0.2.1/24 dev eth0; ip addr add 10.96.0.1 dev kube-ipvs0`)
	w := follow(t, "true")
	await(t, w, "[192.0.2.1]")

	testutil.Run(t, `ip addr add 10.96.0.2 dev kube-ipvs0; ip addr add fe80::1/64 dev eth0 nodad
		ip addr add 192.0.2.9 peer 192.0.2.10 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad`)
	await(t, w, "[192.0.2.1 192.0.2.9 2001:db8::1]")

	testutil.Run(t, `ip link del eth0; ip link add eth0 type veth peer name kube-ipvs0
		ip addr add 10.96.0.3 dev kube-ipvs0; ip addr add 192.0.2.2/24 dev eth0`)
	await(t, w, "[192.0.2.2]")
}

func TestOldNewsIsNotReplayedAfterAnOverflow(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	w := follow(t, `ip addr add 192.0.2.1 dev lo
		for i in $(seq 1500); do echo "addr add 192.0.2.2 dev lo"; echo "addr del 192.0.2.2/32 dev lo"; done | ip -batch -
		ip addr del 192.0.2.1/32 dev lo; ip addr add 192.0.2.3 dev lo`)
	await(t, w, "[192.0.2.3]")
	testutil.Run(t, "ip addr add 192.0.2.4 dev lo")
	await(t, w, "[192.0.2.3 192.0.2.4]")
}
