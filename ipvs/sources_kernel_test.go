//go:build kernel

package ipvs

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// nodeDevices makes the node's own device, and a pod's that has no address.
const nodeDevices = `ip link add eth0 type veth peer name pod0; ip link set eth0 up; ip link set pod0 up
	ip addr add 192.0.2.1/24 dev eth0; ip addr add 192.0.2.2/32 dev eth0
	ip addr add 2001:db8::1/64 dev eth0 nodad; ip addr add 2001:db8::2/64 dev eth0 nodad
	ip route add 10.244.0.5 dev pod0; ip route add fd00:244::5 dev pod0`

// sourceFor returns the address from which a socket would send to an address.
func sourceFor(to netip.Addr) (netip.Addr, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 9)))
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	return netip.MustParseAddrPort(conn.LocalAddr().String()).Addr(), nil
}

// wantClient connects to a local address, and wants the server to see this client.
func wantClient(t *testing.T, to, want netip.Addr) {
	t.Helper()
	listener, err := net.Listen("tcp", ":0")
	must(t, err)
	defer listener.Close()
	port := netip.MustParseAddrPort(listener.Addr().String()).Port()
	client, err := net.DialTimeout("tcp", netip.AddrPortFrom(to, port).String(), 5*time.Second)
	must(t, err)
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	defer server.Close()
	if got := netip.MustParseAddrPort(server.RemoteAddr().String()).Addr(); got != want {
		t.Errorf("a connection to %s comes from %s, want %s", to, got, want)
	}
}

// staysLocal follows the kernel's news of routes while change runs, and wants
// a local route to be there for the address after each.
func staysLocal(t *testing.T, vip netip.Addr, change func()) {
	t.Helper()
	count := len(strings.Split(testutil.Run(t, fmt.Sprintf("ip -%d route show table local %s", map[bool]int{true: 4, false: 6}[vip.Is4()], vip)), "\n"))
	group := map[bool]int{true: unix.RTNLGRP_IPV4_ROUTE, false: unix.RTNLGRP_IPV6_ROUTE}[vip.Is4()]
	news, err := nlsock.Subscribe(unix.NETLINK_ROUTE, group)
	must(t, err)
	defer news.Close()
	change()
	end := map[bool]netip.Addr{true: addr("203.0.113.255"), false: addr("2001:db8:ffff::1")}[vip.Is4()]
	testutil.Run(t, fmt.Sprintf("ip route add %[1]s dev eth0; ip route del %[1]s dev eth0", end))
	for done := false; !done; {
		must(t, news.Receive(func(msgType uint16, payload []byte) {
			switch r, _ := decodeRoute(payload); {
			case r.addr == end:
				done = true
			case r.addr != vip:
			case msgType == unix.RTM_NEWROUTE:
				count++
			case count == 1:
				t.Errorf("for a moment %s was not local", vip)
			default:
				count--
			}
		}))
	}
}

func wantSourceRoutes(t *testing.T, d *Device, want ...SourceRoute) {
	t.Helper()
	if got, err := d.SourceRoutes(); err != nil || !slices.Equal(got, want) {
		t.Errorf("source routes %v and %v, want %v", got, err, want)
	}
}

func TestSourceRoutesGiveTheNodeItsOwnAddress(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, nodeDevices+"; ip route add local 10.1.1.1 dev lo src 192.0.2.1")
	d := NewDevice()
	defer d.Close()
	for _, addrs := range [][3]string{{"10.96.0.1", "192.0.2.1", "192.0.2.2"}, {"fd00:96::1", "2001:db8::1", "2001:db8::2"}} {
		vip := addr(addrs[0])
		first := []SourceRoute{{vip, addr(addrs[1])}}
		second := []SourceRoute{{vip, addr(addrs[2])}}
		must(t, d.Ensure(), d.Bind([]netip.Addr{vip})[0], d.AddSourceRoutes(first)[0])
		wantClient(t, vip, first[0].Source)

		staysLocal(t, vip, func() { must(t, d.RemoveSourceRoutes(first)[0], d.RemoveSourceRoutes(first)[0]) })
		wantSourceRoutes(t, d)
		wantClient(t, vip, vip)

		staysLocal(t, vip, func() { must(t, d.AddSourceRoutes(first)[0]) })
		must(t, d.AddSourceRoutes(first)[0], d.AddSourceRoutes(second)[0], d.RemoveSourceRoutes(first)[0])
		wantSourceRoutes(t, d, second...)
		wantClient(t, vip, second[0].Source)

		// The source leaves the node before the route is changed.
		testutil.Run(t, fmt.Sprintf("ip addr del %s/%d dev eth0", addrs[2], map[bool]int{true: 32, false: 64}[vip.Is4()]))
		must(t, d.AddSourceRoutes(first)[0], d.RemoveSourceRoutes(second)[0])
		wantSourceRoutes(t, d, first...)
		wantClient(t, vip, first[0].Source)
		if err := d.AddSourceRoutes(second)[0]; err == nil {
			t.Errorf("added the %s, which is no address of the node", second[0])
		}

		must(t, d.Delete())
		wantSourceRoutes(t, d)
		if source, err := sourceFor(vip); err == nil {
			t.Errorf("without the device, %s is still reached from %s", vip, source)
		}
	}
	wantLines(t, "ip route show table local 10.1.1.1 | cut -d' ' -f2", "10.1.1.1")
}

func TestASourceRouteWithoutEffectIsToldAndMended(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, nodeDevices)
	d := NewDevice()
	defer d.Close()
	vips := []netip.Addr{addr("fd00:96::1")}
	want := []SourceRoute{{vips[0], addr("2001:db8::1")}}
	spoilt := []SourceRoute{{Addr: vips[0]}}
	must(t, d.Ensure())
	if errs := d.AddSourceRoutes([]SourceRoute{want[0], spoilt[0], {vips[0], addr("192.0.2.1")}}); slices.Contains(errs, nil) {
		t.Errorf("an unbound address, no source, and one of the other family: %v", errs)
	}
	must(t, d.Bind(vips)[0], d.AddSourceRoutes(want)[0], d.Unbind(vips)[0], d.Bind(vips)[0])
	must(t, d.awaitRoute(vips[0], func(r route) bool { return r.protocol == unix.RTPROT_KERNEL }))
	wantSourceRoutes(t, d, spoilt...)
	must(t, d.AddSourceRoutes(want)[0], d.RemoveSourceRoutes(spoilt)[0])
	wantSourceRoutes(t, d, want...)
	wantClient(t, vips[0], want[0].Source)

	must(t, d.Unbind(vips)[0], d.ClearSourceRoutes())
	wantSourceRoutes(t, d)
	wantAddresses(t, d)
}

func TestABoundAddressIsNoSourceOfOtherTraffic(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	d := NewDevice()
	defer d.Close()
	must(t, d.Ensure()) // ahead of the node's device
	testutil.Run(t, nodeDevices)
	wantSources := func(when string) {
		t.Helper()
		for pod, want := range map[string]string{"10.244.0.5": "192.0.2.0/24", "fd00:244::5": "2001:db8::/64"} {
			if got, err := sourceFor(addr(pod)); err != nil || !netip.MustParsePrefix(want).Contains(got) {
				t.Errorf("%s: traffic to %s comes from %s (%v)", when, pod, got, err)
			}
		}
	}
	must(t, d.Bind([]netip.Addr{addr("10.96.0.1"), addr("fd00:96::1")})...)
	must(t, d.awaitRoute(addr("fd00:96::1"), func(route) bool { return true }))
	wantSources("bound by us")

	testutil.Run(t, "ip addr add 10.96.0.2/32 dev kube-ipvs0; ip addr add fd00:96::2/128 dev kube-ipvs0")
	must(t, d.awaitRoute(addr("fd00:96::2"), func(route) bool { return true }))
	all := []netip.Addr{addr("10.96.0.1"), addr("10.96.0.2"), addr("fd00:96::1"), addr("fd00:96::2")}
	wantAddresses(t, d, all...)
	staysLocal(t, all[1], func() { staysLocal(t, all[3], func() { must(t, d.Ensure()) }) })
	wantSources("bound by kube-proxy")
	wantAddresses(t, d, all...)
	wantSourceRoutes(t, d)
	for _, vip := range all {
		wantClient(t, vip, vip)
	}

	// kube-proxy's own requests still fit.
	testutil.Run(t, `ip addr add 10.96.0.2/32 dev kube-ipvs0 2>&1 | grep -qiE 'exists|already assigned'
		ip addr del 10.96.0.2/32 dev kube-ipvs0; ip addr del fd00:96::2/128 dev kube-ipvs0`)
}

func TestAnInheritedIPv4AddressBehindTheNodesIsLeftAlone(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	d := NewDevice()
	defer d.Close()
	testutil.Run(t, nodeDevices+"; ip link add kube-ipvs0 type dummy; ip addr add 10.96.0.2/32 dev kube-ipvs0")
	must(t, d.Ensure())
	wantLines(t, "ip -o addr show kube-ipvs0 | grep -o 'scope [a-z]*'", "scope global")
}

func TestABoundAddressAnswersARP(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	d := NewDevice()
	defer d.Close()
	must(t, d.Ensure(), d.Bind([]netip.Addr{addr("203.0.113.1")})[0])
	// The client is at the other end of eth0, in a namespace that lasts as long as its shell.
	testutil.Run(t, `export NODE=$$; unshare -n sh -ec 'ip link add eth0 type veth peer name eth0 netns $NODE
		nsenter -t $NODE -n sh -ec "ip addr add 192.0.2.1/24 dev eth0; ip link set eth0 up; sysctl -qw net.ipv4.conf.all.arp_ignore=3"
		ip addr add 192.0.2.9/24 dev eth0; ip link set eth0 up; ip route add 203.0.113.1 dev eth0
		timeout 20 bash -c ": </dev/tcp/203.0.113.1/9" 2>&1 | grep -q refused'; true`)
}

func TestTheDeviceGetsIPv6WhereOnlyNewDevicesLackIt(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	d := NewDevice()
	defer d.Close()
	vips := []netip.Addr{addr("10.96.0.1"), addr("fd00:96::1")}
	testutil.Run(t, nodeDevices+"; sysctl -qw net.ipv6.conf.all.disable_ipv6=1")
	must(t, d.Ensure())
	if errs := d.Bind(vips); errs[0] != nil || errs[1] == nil || !strings.Contains(errs[1].Error(), "disable_ipv6=0") {
		t.Errorf("on a node without IPv6: %v", errs)
	}

	testutil.Run(t, "sysctl -qw net.ipv6.conf.lo.disable_ipv6=0 net.ipv6.conf.eth0.disable_ipv6=0; ip addr add 2001:db8::1/64 dev eth0 nodad")
	must(t, d.Ensure())
	wantAddresses(t, d, vips[0])
	must(t, d.Bind(vips)...)
	must(t, d.awaitRoute(vips[1], func(route) bool { return true }))
	wantClient(t, vips[1], vips[1])
	wantLines(t, "cd /proc/sys/net/ipv6/conf; cat default/disable_ipv6 pod0/disable_ipv6", "1", "1")
}

// The mode has changed from one that answers no ARP for Service addresses.
func TestAnAddressOfHostScopeGetsLinkScopeAgain(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "ip link add "+DeviceName+" type dummy; ip address add 10.96.0.1/32 dev "+DeviceName+" scope host")
	d := NewDevice()
	defer d.Close()
	if _, err := d.Addresses(); err != nil {
		t.Fatal(err)
	}
	if err := d.Ensure(); err != nil {
		t.Fatal(err)
	}
	if got := testutil.Run(t, "ip -4 -o address show dev "+DeviceName); !strings.Contains(got, "10.96.0.1/32 scope link") {
		t.Errorf("the device has %s", got)
	}
}
