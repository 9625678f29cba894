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
	// patience is how long to wait for an answer that is expected.
	patience = 5 * time.Second
	// silence is how long to listen before concluding that no answer will come.
	silence = 400 * time.Millisecond
)

// An Answer is a backend's reply: its own address, and the client's address as the backend saw it.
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

// Flows use these source ports in turn. The range lies below the NodePorts.
// If the kernel chose the port, it would sometimes repeat the port of an earlier flow.
// A new UDP flow would then go to the old flow's endpoint. And in any protocol, if the new flow reached the same
// endpoint through another address, the old flow's IPVS or conntrack entry would rewrite its replies.
const firstSourcePort, sourcePorts = 11000, 19000

var dialled = map[corev1.Protocol]*atomic.Uint32{corev1.ProtocolTCP: {}, corev1.ProtocolUDP: {}, corev1.ProtocolSCTP: {}}

// dial opens a flow from the next free source port. In a long run the ports wrap around,
// so dial skips ports that are still open or in TIME_WAIT.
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
		// An SCTP socket that is not bound to one address would offer the backend every address of the host.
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

// ask opens a new flow, sends one request and returns the answer.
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

// Close ends the flow with a reset. IPVS forgets a connection ten seconds after a reset,
// but two minutes after an orderly close.
func (f *Flow) Close() {
	if stream, ok := f.conn.(*net.TCPConn); ok {
		_ = stream.SetLinger(0)
	}
	_ = f.conn.Close()
}

// Shutdown closes the flow without a reset.
func (f *Flow) Shutdown() { _ = f.conn.Close() }
