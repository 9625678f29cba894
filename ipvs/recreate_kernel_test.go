//go:build kernel

package ipvs

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestRecreateKeepsConnectionsRightAfterADeletion(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	testutil.Run(t, `ip link add eth0 up type dummy; ip addr add 10.244.0.254/16 dev eth0
		ip route add local 10.1.0.0/16 dev lo; ip addr add 10.96.0.1/32 dev lo`)
	expireConnections := func(value string) {
		must(t, os.WriteFile("/proc/sys/net/ipv4/vs/expire_nodest_conn", []byte(value), 0))
	}
	busy := Key{Addr: netip.MustParseAddrPort("10.96.0.1:1"), Protocol: UDP}
	kept := Key{Addr: netip.MustParseAddrPort("10.96.0.1:2"), Protocol: UDP}
	var creations []Op
	for port := range uint16(32) {
		creations = append(creations, Op{Verb: CreateReal, Key: kept, Real: netip.AddrPortFrom(netip.MustParseAddr("10.244.0.1"), 1+port), Weight: 1})
	}
	must(t, c.Apply([]Op{
		{Verb: CreateVirtual, Key: busy, Settings: Settings{Scheduler: "rr"}},
		{Verb: CreateReal, Key: busy, Real: netip.MustParseAddrPort("10.244.0.2:1"), Weight: 1},
		{Verb: CreateVirtual, Key: kept, Settings: Settings{Scheduler: "mh"}},
	})...)
	must(t, c.Apply(creations)...)
	const keptFlows = 2000
	startFlows(t, kept, keptFlows)
	startFlows(t, busy, 20_000)

	expireConnections("0")
	must(t, c.ApplyWithoutWalk([]Op{{Verb: DeleteVirtual, Key: busy}})...)
	must(t, c.Recreate(creations))
	expireConnections("1")

	servers, err := c.RealServers(kept)
	must(t, err)
	left := 0
	for _, server := range servers {
		left += int(server.Inactive)
	}
	if left != keptFlows {
		t.Errorf("%d of %d flows are left", left, keptFlows)
	}
}

// startFlows sends one datagram from each of count addresses in 10.1.0.0/16.
func startFlows(t *testing.T, to Key, count int) {
	t.Helper()
	conn, err := net.ListenUDP("udp4", nil)
	must(t, err)
	defer conn.Close()
	source := netip.MustParseAddr("10.1.0.0")
	for range count {
		source = source.Next()
		_, _, err := conn.WriteMsgUDPAddrPort(nil, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: source.As4()}), to.Addr)
		must(t, err)
	}
}
