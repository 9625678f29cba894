// Package nlsock is the netlink transport under the kernel packages. It adds
// what the netlink libraries lack: many requests per system call with a result
// for each, and dumps that are streamed without allocating per message.
package nlsock

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Timeout bounds each wait to read from or write to a Client's socket.
const Timeout = 10 * time.Second

const (
	maxIdleSockets  = 3
	maxDumpAttempts = 5
)

var (
	// errInterrupted reports that a table changed while it was being dumped.
	errInterrupted = errors.New("netlink dump interrupted by a concurrent change")
	// ErrOverflow reports that messages from the kernel were lost.
	ErrOverflow = errors.New("netlink receive buffer overflowed")
)

// A Client sends requests to the kernel over one netlink protocol. The caller encodes requests in a [Batch].
// Send runs many writes and returns a result for each. Query streams the replies to one read.
// Commit runs an nfnetlink transaction.
//
// A Client is safe for concurrent use. Each call takes a socket from a small pool and has
// that socket to itself, so a long dump never blocks a write. A socket that may still hold
// unread replies is closed instead of reused, so no call sees the replies to another call.
type Client struct {
	protocol, bufferSize int

	mu     sync.Mutex // protects the fields below
	idle   []*socket
	closed bool
}

// New returns a Client for a protocol such as unix.NETLINK_ROUTE. Sockets are
// opened when they are first needed. NETLINK_ROUTE sockets use strict checking,
// so a dump request needs its full fixed header.
func New(protocol int) *Client { return &Client{protocol: protocol, bufferSize: readBufferSize} }

// NewForShortDumps is New with a small read buffer, for dumps of a few small messages. For each datagram of a dump,
// the kernel allocates and clears as many bytes as the socket's largest read so far
// (netlink_dump in net/netlink/af_netlink.c). With a large buffer, that is most of a short dump's cost.
func NewForShortDumps(protocol int) *Client { return NewWithBuffer(protocol, shortestDatagram()) }

// NewWithBuffer is New for sockets that read size bytes at a time. The kernel fills a dump's datagrams to that size,
// up to LongestDatagram. A socket's first datagram has at most shortestDatagram bytes.
func NewWithBuffer(protocol, size int) *Client { return &Client{protocol: protocol, bufferSize: size} }

// Close releases the sockets. Calls in progress finish; later ones fail with
// os.ErrClosed.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.idle {
		s.close()
	}
	c.idle = nil
	c.closed = true
}

// Send runs the requests in order and returns one result for each. A result is nil, the kernel's
// unix.Errno, the error given to Batch.Reject, or another error if the outcome is unknown.
// A request that the kernel refuses does not stop later requests.
func (c *Client) Send(b *Batch) []error {
	errs := make([]error, b.Len())
	for i := 0; i < len(errs); {
		errs[i] = b.requests[i].rejected
		if errs[i] != nil {
			i++
			continue
		}
		s, err := c.take()
		if err != nil {
			errs[i] = err
			i++
			continue
		}
		i = s.sendChunk(b, i, errs)
		c.release(s)
	}
	return errs
}

// Query sends a Batch of one request, a get or a dump, and calls the function each for every reply.
// That function may be nil. The payload is valid only until the function returns.
// If the function returns an error, Query stops and returns that error unchanged.
func (c *Client) Query(b *Batch, each func(msgType uint16, payload []byte) error) error {
	return c.withSocket(b, func(s *socket) error { return s.query(b, each) })
}

// withSocket checks that b holds exactly one valid request, and then runs query on a socket from the pool.
func (c *Client) withSocket(b *Batch, query func(*socket) error) error {
	if b.Len() != 1 {
		return fmt.Errorf("a netlink query takes one request, not %d", b.Len())
	}
	if err := b.requests[0].rejected; err != nil {
		return err
	}
	s, err := c.take()
	if err != nil {
		return err
	}
	defer c.release(s)
	return query(s)
}

// Ignore returns nil if err is or wraps one of the harmless errnos. Otherwise it returns err.
func Ignore(err error, harmless ...unix.Errno) error {
	if slices.ContainsFunc(harmless, func(errno unix.Errno) bool { return errors.Is(err, errno) }) {
		return nil
	}
	return err
}

// Retry calls dump, and calls it again if a concurrent change interrupted it, up to maxDumpAttempts times in all.
// Each call of dump must discard what earlier calls collected.
func Retry(dump func() error) error {
	for attempt := 1; ; attempt++ {
		if err := dump(); !errors.Is(err, errInterrupted) || attempt == maxDumpAttempts {
			return err
		}
		time.Sleep(time.Duration(attempt*attempt) * 10 * time.Millisecond) // changes come in bursts
	}
}

// Collect runs a query and decodes each reply. An interrupted dump starts afresh, up to maxDumpAttempts times in all.
func Collect[T any](c *Client, b *Batch, decode func(payload []byte) (T, error)) ([]T, error) {
	var items []T
	err := Retry(func() error {
		items = items[:0]
		return c.Query(b, func(_ uint16, payload []byte) error {
			item, err := decode(payload)
			items = append(items, item)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}

func (c *Client) take() (*socket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, os.ErrClosed
	}
	last := len(c.idle) - 1
	if last < 0 {
		return openSocket(c.protocol, c.bufferSize)
	}
	s := c.idle[last]
	c.idle = c.idle[:last]
	return s, nil
}

func (c *Client) release(s *socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.unclear || c.closed || len(c.idle) == maxIdleSockets {
		s.close()
		return
	}
	c.idle = append(c.idle, s)
}
