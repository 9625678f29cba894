package host

import (
	"errors"
	"maps"
	"net/netip"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func listenerOn(protocol ipvs.Protocol, addr string) Listener {
	return Listener{Addr: netip.MustParseAddrPort(addr), Protocol: protocol}
}

func (l Listener) key() ipvs.Key { return ipvs.Key{Addr: l.Addr, Protocol: l.Protocol} }

// fakeSockets answers a prober. Its source ports start at 32768.
type fakeSockets struct {
	found             []Listener
	listErr, portsErr error
}

func (f *fakeSockets) prober() *DaemonProber {
	return &DaemonProber{
		Listeners: func([]PortRange) ([]Listener, error) { return f.found, f.listErr },
		SourcePorts: func() (func(uint16) bool, error) {
			if f.portsErr != nil {
				return nil, f.portsErr
			}
			return func(port uint16) bool { return port >= 32768 }, nil
		},
	}
}

func expectDaemons(t *testing.T, p *DaemonProber, want map[ipvs.Key]bool) {
	t.Helper()
	if got, _ := p.Probe(AllPorts()); !maps.Equal(got, want) {
		t.Errorf("daemons = %v, want %v", got, want)
	}
}

func TestWhichListenersANodePortGivesWayTo(t *testing.T) {
	dns := listenerOn(ipvs.UDP, "0.0.0.0:53")
	local := listenerOn(ipvs.TCP, "127.0.0.1:25")
	stream := listenerOn(ipvs.TCP, "0.0.0.0:40000")
	client := listenerOn(ipvs.UDP, "0.0.0.0:40000")
	wireGuard := listenerOn(ipvs.UDP, "0.0.0.0:51820")
	wireGuard.Tunnel = true
	users := listenerOn(ipvs.TCP, "0.0.0.0:8080")
	users.UID = 1000
	sockets := fakeSockets{found: []Listener{dns, stream, client, wireGuard, users, local}}

	expectDaemons(t, sockets.prober(), map[ipvs.Key]bool{
		dns.key(): true, local.key(): true, stream.key(): true, wireGuard.key(): true,
		client.key(): false, users.key(): false,
	})
}

func TestAProbeKeepsWhatItCannotReadAgain(t *testing.T) {
	sshd := listenerOn(ipvs.TCP, "0.0.0.0:22")
	web := listenerOn(ipvs.TCP, "0.0.0.0:80")
	client := listenerOn(ipvs.UDP, "0.0.0.0:40000")
	sockets := &fakeSockets{found: []Listener{sshd, client}}
	p := sockets.prober()
	first := map[ipvs.Key]bool{sshd.key(): true, client.key(): false}
	expectDaemons(t, p, first)

	*sockets = fakeSockets{listErr: unix.EMFILE, portsErr: unix.EMFILE}
	expectDaemons(t, p, first)
	expectDaemons(t, p, first)

	*sockets = fakeSockets{found: []Listener{web}, listErr: &UnreadError{Protocols: []ipvs.Protocol{ipvs.UDP}, Err: unix.ENOBUFS}}
	expectDaemons(t, p, map[ipvs.Key]bool{web.key(): true, client.key(): false})

	*sockets = fakeSockets{}
	expectDaemons(t, p, nil)
}

func TestTheFirstUDPSocketIsJudgedByTheLastRangeThatWasRead(t *testing.T) {
	client := listenerOn(ipvs.UDP, "0.0.0.0:40000")
	sockets := &fakeSockets{}
	p := sockets.prober()
	expectDaemons(t, p, nil)

	*sockets = fakeSockets{found: []Listener{client}, portsErr: unix.EMFILE}
	expectDaemons(t, p, map[ipvs.Key]bool{client.key(): false})
}

func TestTheFirstProbeOutlastsAShortFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sshd := listenerOn(ipvs.TCP, "0.0.0.0:22")
		p := new(fakeSockets).prober()
		reads := 0
		p.Listeners = func([]PortRange) ([]Listener, error) {
			reads++
			if reads < 3 {
				return nil, errors.New("no memory")
			}
			return []Listener{sshd}, nil
		}
		expectDaemons(t, p, map[ipvs.Key]bool{sshd.key(): true})
	})
}
