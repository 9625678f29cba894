// Package conntrack reads the kernel's connection tracking table, and deletes stale flows from it.
//
// An entry fixes where a flow's packets go, and stays alive as long as the client keeps sending.
// After a Service changes, an old entry can therefore send a client's packets to nowhere for ever.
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

// A Flow holds the fields of a conntrack entry that a caller needs to decide whether the entry is stale.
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

// Delete deletes stale flows. It dumps the flows that match filter, in all conntrack zones, and deletes
// each flow for which stale returns true. The dump is streamed, so memory does not grow with the table.
// If the dump is interrupted and restarts, stale may see a flow twice.
//
// Delete returns the number of deleted flows, even with an error. A flow that is already gone is
// neither counted nor an error. If the kernel refuses to delete a flow, Delete continues
// with the other flows and reports the refusal at the end. It stops early when ctx ends.
//
// A flow is deleted by its reply tuple, so a flow that was meanwhile re-created towards another backend survives.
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

// A deleter deletes entries and counts the results. It opens its netlink connection at the first deletion.
type deleter struct {
	conn *ct.Conn
	// watchdog closes conn if a request takes too long, because the library has no deadlines.
	watchdog *time.Timer

	deleted, refused int
	firstRefusal     error
}

// delete deletes one entry, and counts the success or the refusal. It returns an error only if the netlink connection
// cannot be opened or the request times out. An entry that is already gone is not counted.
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
		// The library needs addresses in both tuples to find the IP family. It does not
		// send a tuple that has no protocol, so the kernel gets only the reply tuple.
		TupleOrig: ct.Tuple{IP: ct.IPTuple{SourceAddress: e.orig.src.Addr(), DestinationAddress: e.orig.dst.Addr()}},
		TupleReply: ct.Tuple{
			IP:    ct.IPTuple{SourceAddress: e.reply.src.Addr(), DestinationAddress: e.reply.dst.Addr()},
			Proto: ct.ProtoTuple{Protocol: e.reply.protocol, SourcePort: e.reply.src.Port(), DestinationPort: e.reply.dst.Port()},
			Zone:  e.reply.zone,
		},
		Zone: e.zone,
	}
}
