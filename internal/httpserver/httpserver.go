// Package httpserver runs the proxy's HTTP servers. They are open to the node's network without
// authentication, so the connections, memory and time that clients can use are limited.
package httpserver

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	// maxConns bounds the open connections of one listener.
	maxConns       = 256
	maxHeaderBytes = 16 << 10
	readTimeout    = 10 * time.Second
	// net/http/pprof extends writeTimeout by the duration of the requested profile.
	writeTimeout = 30 * time.Second
	// idleTimeout is longer than the usual scrape interval, so that Prometheus keeps its connection.
	idleTimeout = 90 * time.Second
)

// Listen opens a TCP listener. As in kube-proxy, 0.0.0.0 and :: both mean every
// address of both families.
func Listen(address netip.AddrPort) (net.Listener, error) {
	if !address.IsValid() {
		return nil, errors.New("listen: no address given")
	}
	// The network "tcp", unlike "tcp4" and "tcp6", makes a wildcard dual-stack.
	return net.Listen("tcp", address.String())
}

// Serve answers requests on listener until ctx ends, and then returns nil. It
// closes the listener and every connection before it returns.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	conns := &connLimit{elements: map[net.Conn]*list.Element{}}
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnState:      conns.track,
	}
	// Close fails only if it cannot close the listener, and nothing can be done about that.
	closeAll := func() { _ = server.Close() }
	defer closeAll()
	defer context.AfterFunc(ctx, closeAll)()

	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP on %v: %w", listener.Addr(), err)
	}
	return nil
}

// connLimit holds a server to maxConns connections. At the limit, a new connection makes it close the connection that
// has gone longest without starting or finishing a request. Refusing new connections instead would let a few idle
// clients make every health check fail.
type connLimit struct {
	mu       sync.Mutex
	order    list.List // of net.Conn, the stalest in front
	elements map[net.Conn]*list.Element
}

func (l *connLimit) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch state {
	case http.StateNew:
		if l.order.Len() >= maxConns {
			stalest := l.order.Front().Value.(net.Conn)
			l.forget(stalest)
			_ = stalest.Close() // its client may have closed it first
		}
		l.elements[conn] = l.order.PushBack(conn)
	case http.StateActive, http.StateIdle:
		if element, ok := l.elements[conn]; ok {
			l.order.MoveToBack(element)
		}
	case http.StateClosed, http.StateHijacked:
		l.forget(conn)
	}
}

func (l *connLimit) forget(conn net.Conn) {
	if element, ok := l.elements[conn]; ok {
		l.order.Remove(element)
		delete(l.elements, conn)
	}
}
