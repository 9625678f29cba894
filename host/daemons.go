package host

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// DaemonProber finds the ports on which this node's programs listen. Where a
// read fails it keeps its last good answer. It is for one goroutine.
type DaemonProber struct {
	// Listeners and SourcePorts are [Listeners] and [LocalPorts.SourcePorts].
	Listeners   func() ([]Listener, error)
	SourcePorts func() (func(port uint16) bool, error)

	probed       bool
	lastGood     []Listener
	isSourcePort func(port uint16) bool // nil until it has been read
}

// The first probe has no earlier answer to keep, so it tries a few times.
const (
	firstProbeTries = 5
	firstProbePause = 100 * time.Millisecond
)

// Probe returns the addresses of the listeners.
// The value is true for those that even a NodePort must give way to. The result
// is the best that is known, and is to be used even beside an error.
func (p *DaemonProber) Probe() (map[ipvs.Key]bool, error) {
	daemons, err := p.probe()
	// ENOENT stands for a missing module, which another try does not mend.
	for try := 1; !p.probed && try < firstProbeTries && err != nil && !errors.Is(err, unix.ENOENT); try++ {
		time.Sleep(firstProbePause)
		daemons, err = p.probe()
	}
	p.probed = true
	return daemons, err
}

func (p *DaemonProber) probe() (map[ipvs.Key]bool, error) {
	// The sockets are read first, so that none can have drawn its port from a newer range than ours.
	found, listErr := p.Listeners()
	isSourcePort, portsErr := p.SourcePorts()
	if portsErr == nil {
		p.isSourcePort = isSourcePort
	}

	daemons := map[ipvs.Key]bool{}
	var lastGood []Listener
	for _, l := range p.lastGood {
		if isUnread(listErr, l.Protocol) {
			lastGood = append(lastGood, l)
			p.add(daemons, l)
		}
	}
	for _, l := range found {
		if !isUnread(listErr, l.Protocol) {
			lastGood = append(lastGood, l)
		}
		p.add(daemons, l)
	}
	p.lastGood = lastGood
	return daemons, errors.Join(listErr, portsErr)
}

func (p *DaemonProber) add(daemons map[ipvs.Key]bool, l Listener) {
	// The kernel does not say whether a UDP socket chose its port or drew it. So on a source
	// port it may be a client, to which a NodePort must not give way, or a daemon, from which
	// an external IP must not take the port.
	mayBeClient := l.Protocol == ipvs.UDP && !l.Tunnel && p.isSourcePort != nil && p.isSourcePort(l.Addr.Port())
	key := ipvs.Key{Addr: l.Addr, Protocol: l.Protocol}
	daemons[key] = daemons[key] || l.UID == 0 && !mayBeClient
}

// isUnread reports whether an error of Listeners concerns a protocol.
func isUnread(err error, protocol ipvs.Protocol) bool {
	if unread, ok := errors.AsType[*UnreadError](err); ok {
		return slices.Contains(unread.Protocols, protocol)
	}
	return err != nil
}
