package host

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// DaemonProber finds the ports on which this node's programs listen. If a read fails,
// DaemonProber uses the last good result of that read. It is not safe for concurrent use.
type DaemonProber struct {
	// In production, these two fields are the functions [Listeners] and [LocalPorts.SourcePorts].
	Listeners   func([]PortRange) ([]Listener, error)
	SourcePorts func() (func(port uint16) bool, error)

	probed       bool
	lastGood     []Listener
	isSourcePort func(port uint16) bool // nil until it has been read
}

// firstProbeBackoff gives the first probe a few tries, because that probe has no earlier result to fall back on.
var firstProbeBackoff = wait.Backoff{Steps: 5, Duration: 100 * time.Millisecond}

// Probe returns the address, port and protocol of each listener on the ports, which are as for [Listeners].
// The value is true if even a NodePort must not take the listener's port: root owns the socket, and the socket
// cannot be a UDP client. With an error, the map is still the best answer known, and the caller should use it.
func (p *DaemonProber) Probe(ports []PortRange) (daemons map[ipvs.Key]bool, err error) {
	if p.probed {
		return p.probe(ports)
	}
	p.probed = true
	// When the tries run out, the last probe's error says more than the backoff's.
	_ = wait.ExponentialBackoff(firstProbeBackoff, func() (done bool, _ error) {
		daemons, err = p.probe(ports)
		// ENOENT means that a module is missing, which another try does not fix.
		return err == nil || errors.Is(err, unix.ENOENT), nil
	})
	return daemons, err
}

func (p *DaemonProber) probe(ports []PortRange) (map[ipvs.Key]bool, error) {
	// Read the sockets before the range of source ports, so that no listed socket got its port from a newer range.
	found, listErr := p.Listeners(ports)
	if listErr != nil && !errors.As(listErr, new(*UnreadError)) {
		listErr = &UnreadError{Protocols: []ipvs.Protocol{ipvs.TCP, ipvs.UDP, ipvs.SCTP}, Err: listErr}
	}
	var portsErr error
	// Only UDP sockets need the range. The first probe reads it anyway, so that a later failure has a value to fall back on.
	if p.isSourcePort == nil || slices.ContainsFunc(found, func(l Listener) bool { return l.Protocol == ipvs.UDP }) {
		portsErr = p.readSourcePorts()
	}

	daemons := map[ipvs.Key]bool{}
	var lastGood []Listener
	for _, l := range p.lastGood {
		if IsUnread(listErr, l.Protocol) {
			lastGood = append(lastGood, l)
			p.add(daemons, l)
		}
	}
	for _, l := range found {
		if !IsUnread(listErr, l.Protocol) {
			lastGood = append(lastGood, l)
		}
		p.add(daemons, l)
	}
	p.lastGood = lastGood
	return daemons, errors.Join(listErr, portsErr)
}

func (p *DaemonProber) readSourcePorts() error {
	isSourcePort, err := p.SourcePorts()
	if err == nil {
		p.isSourcePort = isSourcePort
	}
	return err
}

func (p *DaemonProber) add(daemons map[ipvs.Key]bool, l Listener) {
	// The kernel does not report whether a program chose a UDP socket's port or the kernel picked it. A UDP socket
	// in the range of source ports may therefore be a client or a daemon. A client must not block a NodePort,
	// so the value is false. An external IP must not take a daemon's port, so the key is still listed.
	mayBeClient := l.Protocol == ipvs.UDP && !l.Tunnel && p.isSourcePort != nil && p.isSourcePort(l.Addr.Port())
	key := ipvs.Key{Addr: l.Addr, Protocol: l.Protocol}
	daemons[key] = daemons[key] || l.UID == 0 && !mayBeClient
}

// IsUnread reports whether err, an error from Probe, means that the protocol's sockets were not all listed.
func IsUnread(err error, protocol ipvs.Protocol) bool {
	unread, ok := errors.AsType[*UnreadError](err)
	return ok && slices.Contains(unread.Protocols, protocol)
}
