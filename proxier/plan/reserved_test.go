package plan

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func daemon(addr string, root bool) func(*scene) {
	return func(s *scene) { s.daemons = Daemons{{Addr: netip.MustParseAddrPort(addr), Protocol: ipvs.TCP}: root} }
}

func apiServer(addr string) func(*scene) {
	return func(s *scene) {
		server := netip.MustParseAddrPort(addr)
		s.peers.APIServer = []netip.AddrPort{server}
		s.peers.Addrs[server.Addr()] = struct{}{}
	}
}

func TestReservedPorts(t *testing.T) {
	port := func(number uint16) func(*scene) { return func(s *scene) { s.service.Ports[0].Port = number } }
	vipOnDevice := func(s *scene) { s.local = append(s.local, addrs("203.0.113.1")...) }
	hostNetwork := func(s *scene) { s.slice("192.0.2.1 here").Ports[0].Port = 80 }
	sshd := daemon("0.0.0.0:22", true)
	for name, test := range map[string]struct {
		edits  edits
		holder string // empty if the Service gets the port
	}{
		"the API server's":                     {edits{apiServer("198.51.100.9:6443"), balancer("198.51.100.9"), port(6443)}, "the API server"},
		"another port of its address":          {edits{apiServer("198.51.100.9:6443"), balancer("198.51.100.9")}, ""},
		"this node's kubelet":                  {edits{external("192.0.2.1"), port(10250)}, "the kubelet"},
		"another node's kubelet":               {edits{external("192.0.2.2"), port(10250)}, "the kubelet"},
		"a kubelet on a port of its own":       {edits{external("192.0.2.1"), func(s *scene) { s.object.KubeletPort = 80 }}, "the kubelet"},
		"another node's proxy":                 {edits{balancer("192.0.2.2"), port(10256)}, "the proxy"},
		"the kubelet's port of a bound IP":     {edits{external("203.0.113.1"), port(10250)}, ""},
		"sshd":                                 {edits{sshd, external("192.0.2.1"), port(22)}, aDaemon},
		"sshd, by a load balancer":             {edits{sshd, balancer("192.0.2.1"), port(22)}, aDaemon},
		"another node's sshd":                  {edits{sshd, external("192.0.2.2"), port(22)}, aDaemon},
		"sshd's port of a balancer's own IP":   {edits{sshd, vipOnDevice, balancer("203.0.113.1"), port(22)}, ""},
		"a daemon on that very IP":             {edits{daemon("203.0.113.1:80", false), vipOnDevice, balancer("203.0.113.1")}, aDaemon},
		"a daemon on another address":          {edits{daemon("127.0.0.1:80", true), external("192.0.2.1")}, ""},
		"root's daemon on a NodePort":          {edits{daemon("0.0.0.0:30080", true), nodePort}, aDaemon},
		"root's on one of its addresses":       {edits{daemon("192.0.2.1:30080", true), nodePort, func(s *scene) { s.local = addrs("10.0.1.1", "192.0.2.1") }}, aDaemon},
		"any user's on a NodePort":             {edits{daemon("0.0.0.0:30080", false), nodePort}, ""},
		"a balancer's own endpoint":            {edits{daemon("0.0.0.0:80", true), balancer("192.0.2.1"), hostNetwork}, ""},
		"the same, once it has left its slice": {edits{daemon("0.0.0.0:80", true), balancer("192.0.2.1"), func(s *scene) { s.slice("192.0.2.2").Ports[0].Port = 80 }}, ""},
		"an external IP that claims the same":  {edits{daemon("0.0.0.0:80", true), external("192.0.2.1"), hostNetwork}, aDaemon},
	} {
		t.Run(name, func(t *testing.T) {
			p := newScene(test.edits...).plan()
			reserved := strings.Join(p.Reserved, "; ")
			if taken := len(p.Frontends) == 2; taken != (test.holder == "") || taken != (reserved == "") || !strings.HasSuffix(reserved, test.holder) {
				t.Errorf("got %q and %q, want the port left to %q", describe(p), reserved, test.holder)
			}
		})
	}
}
