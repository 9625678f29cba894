//go:build kernel

package ipvs

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestAllowFragmentsLastsAsLongAsTheAddress(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	d := NewDevice()
	defer d.Close()
	vip := addr("10.96.0.1")
	other := addr("10.96.0.2")
	unbound := addr("10.96.0.3")
	must(t, d.Ensure())
	before := testutil.Run(t, "ip -4 route show table local")
	for _, err := range d.Bind([]netip.Addr{vip, other}) {
		must(t, err)
	}
	for range 2 {
		must(t, d.AllowFragments([]netip.Addr{unbound, vip}))
	}

	testutil.Run(t, `nft 'add table ip seen; add set ip seen targets { type ipv4_addr; flags dynamic; }
		add chain ip seen out { type filter hook output priority 0; }; add rule ip seen out udp dport 9 ip frag-off 0 add @targets { ip daddr }'`)
	for _, to := range []netip.Addr{vip, other} {
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 9)))
		must(t, err)
		_, err = conn.Write(make([]byte, 2000))
		must(t, err)
		must(t, conn.Close())
	}
	if seen := testutil.Run(t, "nft list set ip seen targets"); !strings.Contains(seen, "{ 10.96.0.1 }") {
		t.Errorf("want a datagram that may be fragmented to %s alone:\n%s", vip, seen)
	}

	for _, err := range d.Unbind([]netip.Addr{vip, other}) {
		must(t, err)
	}
	if after := testutil.Run(t, "ip -4 route show table local"); after != before {
		t.Errorf("left:\n%s\nwant:\n%s", after, before)
	}
}
