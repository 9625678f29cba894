package source

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// This file works out the age of the store. An idle cluster sends no events, so the time of the last event says nothing.
// The store is current while the Services and the slices are both listed and watched. A watch does not outlive a dead
// connection for long, because the connection is probed (see probeAfter).

// lastRead holds when the API server last sent anything, even if only the answer to an HTTP/2 ping.
type lastRead struct{ at atomic.Pointer[time.Time] }

func (l *lastRead) note() { l.at.Store(new(time.Now())) }

// track returns a connection that notes each read.
func (l *lastRead) track(conn net.Conn) net.Conn { return trackedConn{conn, l} }

type trackedConn struct {
	net.Conn
	last *lastRead
}

func (c trackedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.last.note()
	}
	return n, err
}

// lastContact returns when a watch that has just ended last worked. If packets are dropped, that is well before its end.
// Under HTTP/1.1 the probes are TCP keepalives, which no read shows. But the connection would have ended earlier if they
// had gone unanswered for longer than probeAfter and probeTimeout together.
func (l *lastRead) lastContact() time.Time {
	if read := l.at.Load(); read != nil {
		return time.Now().Add(-min(time.Since(*read), probeAfter+probeTimeout))
	}
	return time.Now()
}

// contact tells the store since when a resource has not been kept up to date.
type contact struct {
	store    *cluster.Store
	lastRead *lastRead

	mu   sync.Mutex
	lost map[string]time.Time // by resource; has only those that are not up to date
}

// set records whether a resource is kept up to date. It does nothing if c is nil, as for the watches on Nodes.
func (c *contact) set(resource string, upToDate bool) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if upToDate {
		delete(c.lost, resource)
	} else if _, already := c.lost[resource]; !already {
		c.lost[resource] = c.lastRead.lastContact()
	}
	var earliest time.Time
	for _, since := range c.lost {
		if earliest.IsZero() || since.Before(earliest) {
			earliest = since
		}
	}
	c.store.SetOutOfContactSince(earliest)
}
