// Package conntrack removes stale flows from the kernel's connection tracking table.
//
// A client that keeps sending keeps its entry alive, and with it an address
// translation, or the lack of one, that may lead nowhere.
package conntrack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	ct "github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// A Flow is what decides whether an entry is stale.
type Flow struct {
	Destination netip.AddrPort // where the client sends
	Backend     netip.AddrPort // where replies come from; Destination if untranslated
	Replied     bool
	// SNAT and DNAT are set if a rule changed an address. IPVS's own translation sets neither.
	SNAT, DNAT bool
}

// A Filter selects the flows of one protocol in one IP family.
type Filter struct {
	Protocol uint8
	IPv6     bool
	// Unreplied leaves out the flows that have had a reply.
	Unreplied bool
}

// A Client works on the table of the process's network namespace. It is safe
// for concurrent use.
type Client struct {
	nl *nlsock.Client
}

// New returns a Client. It does not talk to the kernel yet.
func New() *Client { return &Client{nl: nlsock.New(unix.NETLINK_NETFILTER)} }

// Close releases the Client's sockets.
func (c *Client) Close() { c.nl.Close() }

// Delete scans the flows of all zones that pass a filter, deletes those for
// which stale returns true, and returns how many it deleted. Its memory does
// not grow with the table.
//
// A flow that is gone by then is neither counted nor an error. One that the
// kernel refuses to delete is reported after the others have been tried.
func (c *Client) Delete(ctx context.Context, filter Filter, stale func(Flow) bool) (deleted int, err error) {
	var d deleter
	defer d.close()

	visit := func(_ uint16, payload []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		e, err := decodeEntry(payload)
		if err != nil || !filter.passes(e) || !stale(e.flow()) {
			return err
		}
		return d.delete(e)
	}
	err = nlsock.Retry(func() error { return c.nl.Query(dumpRequest(filter), visit) })
	if err == nil && d.refused > 0 {
		err = fmt.Errorf("%d were refused, the first %w", d.refused, d.firstRefusal)
	}
	if err != nil {
		return d.deleted, fmt.Errorf("delete stale conntrack entries: %w", err)
	}
	return d.deleted, nil
}

// A deleter deletes entries over a connection that it opens for the first one.
type deleter struct {
	conn *ct.Conn
	// watchdog closes conn under a request that takes too long, since the
	// library has no deadlines.
	watchdog *time.Timer

	deleted, refused int
	firstRefusal     error
}

// delete returns an error only if the connection cannot be used any further.
func (d *deleter) delete(e entry) error {
	if d.conn == nil {
		conn, err := ct.Dial(nil)
		if err != nil {
			return err
		}
		d.conn = conn
		d.watchdog = time.AfterFunc(nlsock.Timeout, func() { _ = conn.Close() })
	}
	d.watchdog.Reset(nlsock.Timeout)
	err := d.conn.Delete(e.selector())
	if !d.watchdog.Stop() {
		return fmt.Errorf("from %s to %s: %w", e.orig.src, e.orig.dst, os.ErrDeadlineExceeded)
	}
	switch {
	case err == nil:
		d.deleted++
	case !errors.Is(err, unix.ENOENT):
		d.refused++
		if d.refused == 1 {
			d.firstRefusal = fmt.Errorf("from %s to %s: %w", e.orig.src, e.orig.dst, err)
		}
	}
	return nil
}

func (d *deleter) close() {
	if d.conn != nil {
		_ = d.conn.Close()
	}
}

// selector names an entry by its reply tuple. The library cannot send an
// entry's ID, and the original tuple would also match a successor: the same
// client's flow, already re-created towards a healthy backend.
func (e entry) selector() ct.Flow {
	return ct.Flow{
		// The library takes the IP family from both tuples, and leaves out one
		// that has no protocol.
		TupleOrig: ct.Tuple{IP: ct.IPTuple{SourceAddress: e.orig.src.Addr(), DestinationAddress: e.orig.dst.Addr()}},
		TupleReply: ct.Tuple{
			IP:    ct.IPTuple{SourceAddress: e.reply.src.Addr(), DestinationAddress: e.reply.dst.Addr()},
			Proto: ct.ProtoTuple{Protocol: e.reply.protocol, SourcePort: e.reply.src.Port(), DestinationPort: e.reply.dst.Port()},
			Zone:  e.reply.zone,
		},
		Zone: e.zone,
	}
}
