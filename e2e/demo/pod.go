package main

import (
	"bufio"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
)

const (
	podPort        = 8080
	requestTimeout = 5 * time.Second
)

// A pod is a network namespace with one address.
type pod struct {
	name        string
	addr        netip.Addr
	terminating bool
	namespace   *netns.Namespace
}

func (p *pod) endpoint() netip.AddrPort { return netip.AddrPortFrom(p.addr, podPort) }

// serve answers each line with the pod's name, until the process ends.
func (p *pod) serve() error {
	var listener net.Listener
	err := p.namespace.Do(func() (err error) {
		listener, err = net.Listen("tcp4", p.endpoint().String())
		return err
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", p.name, err)
	}
	go func() {
		defer listener.Close() // so that a failure shows at the client
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.answer(conn)
		}
	}()
	return nil
}

func (p *pod) answer(conn net.Conn) {
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		fmt.Fprintln(conn, p.name)
	}
}

// request asks once, over a new connection, and returns who answered.
func (p *pod) request(to netip.AddrPort) (string, error) {
	conn, err := p.dial(to)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.ask()
}

func (p *pod) dial(to netip.AddrPort) (*connection, error) {
	var conn net.Conn
	err := p.namespace.Do(func() (err error) {
		conn, err = net.DialTimeout("tcp4", to.String(), requestTimeout)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &connection{Conn: conn, replies: bufio.NewReader(conn)}, nil
}

// A connection is the client's end of a TCP connection to a pod.
type connection struct {
	net.Conn
	replies *bufio.Reader
}

// ask returns the name of the pod at the other end.
func (c *connection) ask() (string, error) {
	if err := c.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(c, "who?"); err != nil {
		return "", err
	}
	name, err := c.replies.ReadString('\n')
	return strings.TrimSpace(name), err
}
