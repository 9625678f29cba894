package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// patience is how long an answer may take when one is expected.
	patience = 5 * time.Second
	// silence is how long to listen before concluding that none will come.
	silence = 400 * time.Millisecond
)

// An Answer is what a backend saw.
type Answer struct {
	Backend netip.AddrPort
	Client  netip.AddrPort
}

// A Flow is an open connection, or a UDP socket that keeps its port.
type Flow struct {
	from   *Host
	target Target
	conn   net.Conn
}

func (f *Flow) String() string {
	return fmt.Sprintf("the flow from %s (%s) to %s", f.from, f.conn.LocalAddr(), f.target)
}

// Flows take their source ports in turn, from a range below the NodePorts. A port of the
// kernel's choice would now and then repeat an earlier flow's. In UDP the new flow would
// follow the old. In any protocol, if it came to the same endpoint by another way, the
// old flow's IPVS or conntrack entry would rewrite its replies.
const firstSourcePort, sourcePorts = 11000, 19000

var dialled = map[corev1.Protocol]*atomic.Uint32{corev1.ProtocolTCP: {}, corev1.ProtocolUDP: {}, corev1.ProtocolSCTP: {}}

// dial passes over the ports that are held or in TIME_WAIT, which a long run comes round to.
func (h *Host) dial(target Target, timeout time.Duration) (f *Flow, err error) {
	for range sourcePorts {
		port := firstSourcePort + int(dialled[target.Protocol].Add(1)%sourcePorts)
		if f, err = h.dialFrom(port, target, timeout); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return f, err
}

func (h *Host) dialFrom(port int, target Target, timeout time.Duration) (*Flow, error) {
	network := "tcp"
	dialer := net.Dialer{Timeout: timeout, KeepAlive: -1, LocalAddr: &net.TCPAddr{Port: port}}
	switch target.Protocol {
	case corev1.ProtocolUDP:
		network = "udp"
		dialer.LocalAddr = &net.UDPAddr{Port: port}
	case corev1.ProtocolSCTP:
		// Unbound, it would offer the backend every address of the host.
		dialer.Control = becomeSCTP
		dialer.LocalAddr = &net.TCPAddr{IP: h.Addrs.In(target.Family).AsSlice(), Port: port}
	}
	f := &Flow{from: h, target: target}
	err := h.Do(func() (err error) {
		f.conn, err = dialer.Dial(network, target.AddrPort().String())
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// ask asks once, on a new flow.
func (h *Host) ask(target Target, timeout time.Duration) (Answer, error) {
	f, err := h.dial(target, timeout)
	if err != nil {
		return Answer{}, err
	}
	defer f.Close()
	return f.ask(timeout)
}

func (f *Flow) ask(timeout time.Duration) (Answer, error) {
	if err := f.conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return Answer{}, err
	}
	if _, err := f.conn.Write([]byte("\n")); err != nil {
		return Answer{}, err
	}
	reply := make([]byte, 128)
	n, err := f.conn.Read(reply)
	if err != nil {
		return Answer{}, err
	}
	first, second, _ := strings.Cut(strings.TrimSpace(string(reply[:n])), " ")
	backend, backendErr := netip.ParseAddrPort(first)
	client, clientErr := netip.ParseAddrPort(second)
	return Answer{backend, client}, errors.Join(backendErr, clientErr)
}

// Close ends the flow with a reset. IPVS forgets such a connection after ten
// seconds, and an orderly one only after two minutes.
func (f *Flow) Close() {
	if stream, ok := f.conn.(*net.TCPConn); ok {
		_ = stream.SetLinger(0)
	}
	_ = f.conn.Close()
}

// Shutdown ends the flow in the orderly way.
func (f *Flow) Shutdown() { _ = f.conn.Close() }
