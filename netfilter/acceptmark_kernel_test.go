//go:build kernel

package netfilter

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
)

// These tests send a neighbouring host's packets through iptables' chains. DNAT rules and listeners stand in for IPVS.

// peer is a host that is linked to the test's own network namespace.
type peer struct {
	t      *testing.T
	inside func(func())
}

// newPeer links a host to a device of the node. On each network, the node's address ends in 1 and the peer's in 2.
func newPeer(t *testing.T, device, network4, network6 string) peer {
	t.Helper()
	runtime.LockOSThread()
	open := func() *os.File {
		file, err := os.Open("/proc/thread-self/ns/net")
		must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	enter := func(namespace *os.File) { must(t, unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)) }
	own := open()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	other := open()
	enter(own)
	p := peer{t, func(f func()) {
		enter(other)
		defer enter(own)
		f()
	}}
	const noDAD = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad\n"
	p.inside(func() { testutil.Run(t, noDAD+"ip link set lo up") })
	testutil.Run(t, noDAD+fmt.Sprintf(`ip link add %[1]s type veth peer eth0 netns /proc/%[2]d/fd/%[3]d; ip link set %[1]s up
		ip address add %[4]s1/24 dev %[1]s; ip address add %[5]s1/64 dev %[1]s nodad`, device, os.Getpid(), other.Fd(), network4, network6))
	p.inside(func() {
		testutil.Run(t, fmt.Sprintf(`ip link set eth0 up; ip address add %[1]s2/24 dev eth0; ip address add %[2]s2/64 dev eth0 nodad
			ip route add default via %[1]s1; ip route add default via %[2]s1`, network4, network6))
	})
	return p
}

func echoOn(t *testing.T, ports ...string) {
	t.Helper()
	for _, port := range ports {
		listener, err := net.Listen("tcp", ":"+port)
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				_, _ = io.CopyN(conn, conn, 1) // a loss shows at the client
				_ = conn.Close()
			}
		}()
	}
}

// ask sends one byte, and waits for its echo.
func (p peer) ask(network, addr, port string, patience time.Duration) error {
	var conn net.Conn
	var err error
	p.inside(func() { conn, err = net.DialTimeout(network, net.JoinHostPort(addr, port), patience) })
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience)) // fails only once closed
	if _, err := conn.Write([]byte{0}); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

const longEnough, tooShort = 10 * time.Second, 100 * time.Millisecond

func (p peer) want(passes bool, addrs []string, port, when string) {
	p.t.Helper()
	patience := tooShort
	if passes {
		patience = longEnough
	}
	for _, addr := range addrs {
		if err := p.ask("tcp", addr, port, patience); (err == nil) != passes {
			p.t.Errorf("%s, %s port %s: %v; want passes = %v", when, addr, port, err, passes)
		}
	}
}

var (
	clusterIPs = []string{"10.96.0.1", "fd00:96::1"}
	nodeAddrs  = []string{"192.0.2.1", "2001:db8::1"}
	podAddrs   = []string{"10.244.1.2", "fd00:244::2"}
)

// firewalled makes a node with a pod, an outside host, a ClusterIP with port 80, a NodePort and a health-check port.
func firewalled(t *testing.T, run iptables, rules string) (c *Client, config Config, pod, outside peer) {
	t.Helper()
	pod = newPeer(t, "pods", "10.244.1.", "fd00:244::")
	outside = newPeer(t, "uplink", "192.0.2.", "2001:db8::")
	run.both(rules)
	c = installed(t)
	testutil.Run(t, `echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		ip address add 10.96.0.1 dev lo; ip address add fd00:96::1 dev lo
		ip6tables-`+run.backend+` -I INPUT -p ipv6-icmp -j ACCEPT
		ipset restore <<-END
		add KUBE-CLUSTER-IP 10.96.0.1,80
		add KUBE-6-CLUSTER-IP fd00:96::1,80
		add KUBE-CLUSTER-IP 10.96.0.1,udp:80
		add KUBE-6-CLUSTER-IP fd00:96::1,udp:80
		add KUBE-IPVS-IPS 10.96.0.1
		add KUBE-6-IPVS-IPS fd00:96::1
		add KUBE-NODE-PORT-TCP 30080
		add KUBE-6-NODE-PORT-TCP 30080
		add KUBE-HEALTH-CHECK-NODE-PORT 30081
		add KUBE-6-HEALTH-CHECK-NODE-PORT 30081
		END`)
	config = testConfig
	for _, addr := range nodeAddrs {
		config.Addrs = append(config.Addrs, netip.MustParseAddr(addr))
	}
	config.NodePortAddrs = config.Addrs
	must(t, c.Install(config))
	for _, addr := range config.Addrs {
		element := Element{Set: NodePortAddrs}
		element.Key.Addr = netip.AddrPortFrom(addr, 0)
		must(t, c.Add([]Element{element})...)
	}
	return c, config, pod, outside
}

func TestWhoPassesAnInputPolicy(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		c, config, pod, outside := firewalled(t, run, "% -P INPUT DROP; % -A INPUT -p tcp") // a rule that only counts must lead on to ours
		echoOn(t, "22", "80", "30080", "30081")
		const withoutIPVS = "for f in ip ip6; do nft flush chain $f ipvs-proxy unscheduled-input; done"
		testutil.Run(t, withoutIPVS)
		pod.want(true, clusterIPs, "80", "from a pod")
		pod.want(true, nodeAddrs, "30080", "from a pod")
		pod.want(false, nodeAddrs, "22", "from a pod")
		outside.want(true, nodeAddrs, "30081", "from outside")
		outside.want(false, nodeAddrs, "30080", "from outside")

		config.AcceptOutside = true
		run.both("% -A INPUT -p tcp -m multiport --dports 80,30081 -j DROP")
		must(t, c.Install(config))
		testutil.Run(t, withoutIPVS)
		outside.want(true, nodeAddrs, "30080", "with AcceptOutside")
		outside.want(false, nodeAddrs, "22", "with AcceptOutside")
		outside.want(false, nodeAddrs, "30081", "under a neighbour's deny")
		pod.want(false, clusterIPs, "80", "under a neighbour's deny")

		testutil.Run(t, "nft delete table ip ipvs-proxy; nft delete table ip6 ipvs-proxy")
		outside.want(false, nodeAddrs, "30080", "as at boot")
	})
}

// toPod sends port 80 of the ClusterIP, and port 81 of the node as a hostPort would, to the pod's port 8080.
const toPod = `nft -f - <<END
table inet neighbour {
	chain dnat-rules {
		type nat hook prerouting priority -100
		meta l4proto { tcp, udp } th dport { 80, 81 } dnat ip to 10.244.1.2:8080
		meta l4proto { tcp, udp } th dport { 80, 81 } dnat ip6 to [fd00:244::2]:8080
	}
	chain before { type filter hook prerouting priority -150; }
	chain after { type filter hook postrouting priority 200; }
}
END`

// forwarding makes a node whose FORWARD drops, and whose pod is the endpoint of the ClusterIP.
func forwarding(t *testing.T, run iptables, rules string) (c *Client, outside peer) {
	t.Helper()
	c, _, pod, outside := firewalled(t, run, rules)
	pod.inside(func() { echoOn(t, "8080") })
	testutil.Run(t, toPod)
	return c, outside
}

func TestOnlyAServicesFlowPassesAForwardPolicy(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		c, outside := forwarding(t, run, "% -P FORWARD DROP")
		outside.want(true, clusterIPs, "80", "a Service")
		for _, addr := range clusterIPs {
			if err := outside.ask("udp", addr, "80", longEnough); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("%s: got %v, want the pod's ICMP error", addr, err)
			}
		}
		outside.want(false, nodeAddrs, "81", "a hostPort")
		testutil.Run(t, "nft add rule inet neighbour before meta mark set 0xca6c")
		outside.want(false, podAddrs, "8080", "with WireGuard's mark")

		run.both("% -I FORWARD -i uplink -j ACCEPT")
		outside.want(false, podAddrs, "8080", "with no rule for the replies")
		outside.want(false, nodeAddrs, "81", "with no rule for the replies")
		run.both("% -I FORWARD -o uplink -j ACCEPT")
		outside.want(true, podAddrs, "8080", "with a neighbour's accepts")
		outside.want(true, nodeAddrs, "81", "with a neighbour's accepts")

		run.both("% -F FORWARD; % -A FORWARD -j REJECT; % -P FORWARD ACCEPT")
		must(t, c.Install(testConfig))
		outside.want(true, clusterIPs, "80", "ahead of a final REJECT")
	})
}

func TestANeighboursMarksOutliveTheAcceptMark(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		_, outside := forwarding(t, run, "% -P FORWARD DROP; % -A FORWARD -j MARK --set-mark 0x20000/0x20000")
		for _, marks := range []struct{ packet, flow uint32 }{{0, 0}, {0x18001, 0}, {0xfffdbfff, 0}, {0x2028, 0x80}} {
			testutil.Run(t, fmt.Sprintf(`nft -f - <<-END
				flush chain inet neighbour before
				flush chain inet neighbour after
				add rule inet neighbour before meta mark set %[1]d ct state new ct mark set %[2]d
				add rule inet neighbour after meta l4proto tcp meta mark != %[3]d drop
				add rule inet neighbour after meta l4proto tcp ct mark != %[2]d drop
				add rule inet neighbour after meta l4proto tcp meta priority != 0 drop
				END`, marks.packet, marks.flow, marks.packet|0x20000))
			outside.want(true, clusterIPs, "80", fmt.Sprintf("with the marks %#x", marks))
		}

		testutil.Run(t, "nft 'flush chain inet neighbour before; flush chain inet neighbour after; add rule inet neighbour before meta mark set 8'")
		run.both("% -I FORWARD -m mark --mark 8 -m conntrack --ctstate NEW -j DROP")
		outside.want(false, clusterIPs, "80", "under a deny by the mark")
	})
}

func TestWeGiveWayToARuleThatInsistsOnBeingLast(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		c, outside := forwarding(t, run, "% -P FORWARD DROP; % -N ENGINE; % -A FORWARD -j ENGINE")
		const moveBack = "% -D FORWARD -j ENGINE; % -A FORWARD -j ENGINE"
		for move := range hostfirewall.MaxMoves {
			outside.want(true, clusterIPs[:1], "80", fmt.Sprint("before move ", move))
			run.ipv4(moveBack)
			wantIntact(t, c, true, fmt.Sprint("at move ", move))
			run.wantChain("FORWARD", fmt.Sprint("after move ", move), "-j ENGINE", "ours")
		}
		wantIntact(t, c, true, "once the rule insists")
		run.ipv4(moveBack)
		if _, err := audit(c); !errors.Is(err, hostfirewall.ErrContested) || strings.Contains(err.Error(), "ip6") {
			t.Errorf("audit() fails with %v, want a note on IPv4", err)
		}
		wantStatus(t, c, InPlace, "once reported")
		run.wantChain("FORWARD", "once the rule insists", "ours", "-j ENGINE")
		outside.want(false, clusterIPs[:1], "80", "while the neighbour accepts nothing")
		run.ipv4("% -A ENGINE -m conntrack --ctstate NEW -j ACCEPT")
		outside.want(true, clusterIPs[:1], "80", "once the neighbour accepts the first packet")

		run.ipv4("% -D FORWARD -j ENGINE")
		wantIntact(t, c, true, "without the neighbour")
		outside.want(true, clusterIPs[:1], "80", "without the neighbour")
	})
}
