package dump

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// This file bounds what the clients of the proxy's socket can cost. A plain cap would let stalled clients lock out a real
// dump, so a new client takes the place of a stalled one.

const (
	// mostClients is how many clients the proxy serves at once. Others wait in the kernel's queue of the socket.
	mostClients = 32
	// A client is stalled once the proxy has waited for it for stalledAfter, in one read or write. So each second makes room
	// for 320 new clients.
	stalledAfter = 100 * time.Millisecond
)

// client is a connection to the proxy's socket. Each read and write has a deadline of its own.
type client struct {
	net.Conn
	waitingSince atomic.Pointer[time.Time] // nil between reads and writes
}

func (c *client) Read(p []byte) (int, error)  { return c.await(c.Conn.Read, p) }
func (c *client) Write(p []byte) (int, error) { return c.await(c.Conn.Write, p) }

func (c *client) await(transfer func([]byte) (int, error), p []byte) (int, error) {
	now := time.Now()
	if err := c.SetDeadline(now.Add(socketPatience)); err != nil {
		return 0, err
	}
	c.waitingSince.Store(&now)
	defer c.waitingSince.Store(nil)
	return transfer(p)
}

// clientSet holds the clients that are being served.
type clientSet struct {
	mu      sync.Mutex
	clients map[*client]bool
}

// admit adds a client as soon as there is room, or ctx ends. The caller must remove the client later.
func (s *clientSet) admit(ctx context.Context, conn net.Conn) *client {
	for !s.makeRoom() {
		if !wait.Sleep(ctx, stalledAfter/10) {
			break
		}
	}
	added := &client{Conn: conn}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients[added] = true
	return added
}

// makeRoom reports whether there is room for one more client. In a full set, it first closes the client that has been
// stalled for longest, if there is one.
func (s *clientSet) makeRoom() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.clients) < mostClients {
		return true
	}
	var stalled *client
	earliest := time.Now().Add(-stalledAfter)
	for c := range s.clients {
		if since := c.waitingSince.Load(); since != nil && since.Before(earliest) {
			stalled = c
			earliest = *since
		}
	}
	if stalled == nil {
		return false
	}
	_ = stalled.Close()
	delete(s.clients, stalled)
	return true
}

func (s *clientSet) remove(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, c)
}
