//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestOperatorsRuleForAServiceAddressTakesEffect(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.PodA)
	s.Apply(web)
	addNeighbourTable(s, s.Node1, `
		chain redirects {
			ip daddr %s meta l4proto { tcp, udp, sctp } dnat ip to %s:8080
			ip6 daddr %s meta l4proto { tcp, udp, sctp } dnat ip6 to [%s]:8080
		}
		chain pre { type nat hook prerouting priority -100; jump redirects; }
		chain out { type nat hook output priority -100; jump redirects; }`,
		web.ClusterIP().Addrs.V4, s.FarA.Addrs.V4, web.ClusterIP().Addrs.V6, s.FarA.Addrs.V6)
	s.Expect(
		rig.From(s.Client, web.ClusterIP()).Reaches(s.FarA).As(s.Client),
		rig.From(s.Node1.Host, web.ClusterIP()).Reaches(s.FarA),
		rig.From(s.Client, web.NodePort(s.Node1)).Reaches(s.PodA))
}

func TestMarkAsksForAMasqueradeUnlessASocketOwnsIt(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA)
	s.Apply(web)
	outside := s.Outside.Addrs.At(rig.BackendPort).UDP()
	node := s.Node1.Host
	port := 20000
	for _, c := range []struct {
		name        string
		mark        string
		from        *rig.Host
		to          rig.Target
		masqueraded bool
	}{
		{"WireGuard's own mark", "0xca6c", node, outside, false},
		{"that mark on the way to a Service", "0xca6c", node, web.NodePort(s.Node1).UDP(), true},
		{"the bit alone", "0x4000", node, outside, true},
		{"the bit beside a CNI's, on a pod's packet", "0x14000", s.Client, outside, true},
	} {
		addNeighbourTable(s, s.Node1, `
			chain pre { type filter hook prerouting priority -150; udp sport 20000-20099 meta mark set %s; }
			chain out { type route hook output priority -150; udp sport 20000-20099 meta mark set %[1]s; }`, c.mark)
		for _, target := range c.to.BothFamilies() {
			port++
			answer, err := c.from.AskFromPort(port, target)
			if err != nil || (int(answer.Client.Port()) != port) != c.masqueraded {
				t.Errorf("%s, from port %d to %s: the backend saw %s, %v; want a masquerade: %t", c.name, port, target, answer.Client, err, c.masqueraded)
			}
		}
	}
}

// The requests come to the pod by a second link, so the node's conntrack calls all that the pod sends invalid.
func TestPodsResetOnAnAsymmetricPathPasses(t *testing.T) {
	s := rig.Begin(t)
	s.RunAtEnd(s.Outside, "ip link delete side")
	var namespace string
	if err := s.PodA.Do(func() (err error) { namespace, err = holdNamespace(t); return err }); err != nil {
		t.Fatal(err)
	}
	s.Run(s.Outside, "ip link add side up type veth peer name side netns %s; ip route add %s dev side src %s", namespace, s.PodA.Addrs.V4, s.Outside.Addrs.V4)
	s.Run(s.PodA, "ip link set side up")

	var listener net.Listener
	var client net.Conn
	address := netip.AddrPortFrom(s.PodA.Addrs.V4, 8103).String()
	err := s.PodA.Do(func() (err error) { listener, err = net.Listen("tcp", address); return err })
	if err == nil {
		defer listener.Close()
		err = s.Outside.Do(func() (err error) { client, err = net.DialTimeout("tcp", address, 5*time.Second); return err })
	}
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	closeSilently(t, server.(*net.TCPConn))

	_ = client.SetDeadline(time.Now().Add(5 * time.Second)) // fails only once closed
	if _, err = client.Write([]byte("\n")); err == nil {
		_, err = client.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client is not told that the connection is gone: %v", err)
	}
}

// holdNamespace returns a path of the calling thread's network namespace, which is valid until the test ends.
func holdNamespace(t *testing.T) (string, error) {
	file, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return "", err
	}
	t.Cleanup(func() { _ = file.Close() })
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()), nil
}

// closeSilently ends a connection without a segment, as a loss of power does.
func closeSilently(t *testing.T, conn *net.TCPConn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	var repairErr error
	err = raw.Control(func(fd uintptr) { repairErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_REPAIR, 1) })
	if err = errors.Join(err, repairErr, conn.Close()); err != nil {
		t.Fatal(err)
	}
}
