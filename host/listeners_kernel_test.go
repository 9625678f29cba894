//go:build kernel

package host

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sockaddr(text string) (family int, addr unix.Sockaddr) {
	a := netip.MustParseAddrPort(text)
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

// bind returns a socket that stays open until the test's process ends.
func bind(t *testing.T, protocol ipvs.Protocol, text string, v6Only int) int {
	t.Helper()
	family, addr := sockaddr(text)
	kind := unix.SOCK_STREAM
	if protocol == ipvs.UDP {
		kind = unix.SOCK_DGRAM
	}
	fd, err := unix.Socket(family, kind, int(protocol))
	must(t, err)
	if family == unix.AF_INET6 {
		must(t, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, v6Only))
	}
	must(t, unix.Bind(fd, addr))
	return fd
}

func TestListenersAreListedOnlyOnTheGivenPorts(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	for _, port := range []int{999, 1000, 1001, 1999, 2000, 2005, 2010, 2011, 30000, 30078, 65535} {
		bind(t, ipvs.UDP, fmt.Sprint("0.0.0.0:", port), 0)
		must(t, unix.Listen(bind(t, ipvs.TCP, fmt.Sprint("0.0.0.0:", port), 0), 1))
	}
	ports := []PortRange{{ipvs.TCP, 65535, 65535}, {ipvs.UDP, 1000, 1000}, {ipvs.UDP, 2000, 2010}}
	for port := uint16(30000); port <= 30078; port += 2 { // more ranges than a filter holds
		ports = append(ports, PortRange{ipvs.UDP, port, port})
	}

	found, err := Listeners(ports)
	must(t, err)
	var got []string
	for _, l := range found {
		got = append(got, fmt.Sprint(l.Protocol, " ", l.Addr.Port()))
	}
	slices.Sort(got)
	want := []string{"TCP 65535", "UDP 1000", "UDP 2000", "UDP 2005", "UDP 2010", "UDP 30000", "UDP 30078"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("listeners (-want +got):\n%s", diff)
	}
}

// BenchmarkListenersBeside15000Sockets compares a read of all ports with a read of one port on which nothing listens.
func BenchmarkListenersBeside15000Sockets(b *testing.B) {
	for port := range 15000 {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err == nil {
			b.Cleanup(func() { _ = unix.Close(fd) })
			err = unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: 11000 + port})
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	for name, ports := range map[string][]PortRange{"all": AllPorts(), "UDP": {{ipvs.UDP, 53, 53}}, "TCP": {{ipvs.TCP, 53, 53}}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := Listeners(ports); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestReadListsOnlyWhatTakesNewClients(t *testing.T) {
	for _, protocol := range []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP} {
		t.Run(protocol.String(), func(t *testing.T) {
			if !testutil.Isolate(t) {
				return
			}
			listen := func(text string, v6Only int) {
				if fd := bind(t, protocol, text, v6Only); protocol != ipvs.UDP {
					must(t, unix.Listen(fd, 1))
				}
			}
			listen("127.0.0.1:2001", 0)
			listen("0.0.0.0:2002", 0)
			listen("[::1]:2003", 0)
			listen("[::]:2004", 0)
			listen("[::]:2005", 1)
			listen("[::ffff:127.0.0.2]:2006", 0)
			_, server := sockaddr("127.0.0.1:2001")
			must(t, unix.Connect(bind(t, protocol, "127.0.0.1:2007", 0), server))
			if protocol != ipvs.UDP {
				bind(t, protocol, "127.0.0.1:2008", 0)
			}
			testutil.DropPrivileges(t)
			listen("127.0.0.1:2009", 0)

			found, err := Listeners(AllPorts())
			must(t, err)
			var got []string
			for _, l := range found {
				if l.Protocol != protocol || l.Inode == 0 {
					t.Errorf("got %+v, want %s and an inode", l, protocol)
				}
				got = append(got, fmt.Sprint(l.Addr, " ", l.UID))
			}
			slices.Sort(got)
			want := []string{
				"0.0.0.0:2002 0", "0.0.0.0:2004 0", "127.0.0.1:2001 0", "127.0.0.1:2009 65534", "127.0.0.2:2006 0",
				"[::1]:2003 0", "[::]:2004 0", "[::]:2005 0",
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("listeners and their users (-want +got):\n%s", diff)
			}
		})
	}
}
