package healthcheck

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/httpserver"
)

// retryInterval is the time between attempts on a port that cannot be opened.
const retryInterval = time.Second

// run is the one goroutine that opens and closes ports.
func (s *Services) run(ctx context.Context) {
	defer close(s.done)
	ports := map[uint16]*port{}
	failing := map[uint16]bool{}
	var retry <-chan time.Time
	for {
		var work map[uint16]bool
		select {
		case <-ctx.Done():
			for _, p := range ports {
				p.keepOnly(nil)
			}
			return
		case <-s.wake:
			work = s.takeDirty()
		case <-retry:
			work = failing
			failing = map[uint16]bool{}
			retry = nil
		}
		for number := range work {
			if !s.syncPort(ctx, ports, number) {
				failing[number] = true
			}
		}
		if retry == nil && len(failing) > 0 {
			retry = time.After(retryInterval)
		}
	}
}

func (s *Services) takeDirty() map[uint16]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	dirty := s.dirty
	s.dirty = map[uint16]bool{}
	return dirty
}

// syncPort opens and closes the listeners of one port to match the wanted addresses. It returns false if a
// listener failed, so that the port must be retried.
func (s *Services) syncPort(ctx context.Context, ports map[uint16]*port, number uint16) bool {
	p := ports[number]
	if p == nil {
		p = &port{servers: map[netip.Addr]*server{}}
		ports[number] = p
	}
	check, addresses := s.lookup(number)
	// Closing comes first, because a wildcard and a single address cannot share a port.
	p.keepOnly(addresses)
	if len(addresses) == 0 {
		delete(ports, number)
		return true
	}

	var failed []netip.Addr
	for _, addr := range addresses {
		err := s.ensureServer(ctx, p, netip.AddrPortFrom(addr, number))
		if err == nil {
			continue
		}
		failed = append(failed, addr)
		reported := sameService(p.check, check) && slices.Contains(p.failed, addr)
		if !reported && s.config.Report != nil {
			s.config.Report(check, fmt.Errorf("serve health check port %d: %w", number, err))
		}
	}
	p.check = check
	p.failed = failed
	return len(failed) == 0
}

// ensureServer starts a server on address, unless a server runs there already. If the earlier server has died,
// ensureServer returns the cause, and the next call starts a new server.
func (s *Services) ensureServer(ctx context.Context, p *port, address netip.AddrPort) error {
	if srv := p.servers[address.Addr()]; srv != nil {
		select {
		case <-srv.done:
			delete(p.servers, address.Addr())
			return srv.err
		default:
			return nil
		}
	}
	srv, err := startServer(ctx, address, s.handler(address.Port()), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.markDirty(address.Port())
	})
	if err == nil {
		p.servers[address.Addr()] = srv
	}
	return err
}

// port holds the servers of one health check.
type port struct {
	servers map[netip.Addr]*server
	// check and failed record the last attempt, so that a lasting failure is reported only once for the same Service
	// and address.
	check  Check
	failed []netip.Addr
}

// keepOnly stops every server whose address is not in addresses, and waits until those servers have ended.
func (p *port) keepOnly(addresses []netip.Addr) {
	for addr, srv := range p.servers {
		if !slices.Contains(addresses, addr) {
			srv.stop()
			<-srv.done
			delete(p.servers, addr)
		}
	}
}

// server is an HTTP server on one address and port.
type server struct {
	stop context.CancelFunc
	done chan struct{}
	err  error // set before done is closed
}

// startServer listens on address and serves handler in the background. It calls died if the server ends
// without being stopped.
func startServer(ctx context.Context, address netip.AddrPort, handler http.Handler, died func()) (*server, error) {
	listener, err := httpserver.Listen(address)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	srv := &server{stop: stop, done: make(chan struct{})}
	go func() {
		defer stop()
		srv.err = httpserver.Serve(ctx, listener, handler)
		close(srv.done)
		if srv.err != nil {
			died()
		}
	}()
	return srv, nil
}
