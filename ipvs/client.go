// Package ipvs programs the kernel's IP Virtual Server, the dummy device that holds the
// virtual servers' addresses, and the devices at which its tunnels end, over netlink.
//
// Writes are given as a list and pipelined, with one result for each. Errors
// name the operation and wrap the kernel's errno.
package ipvs

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

var (
	// ErrUnavailable reports that the ip_vs module is neither loaded nor loadable.
	ErrUnavailable = errors.New("the kernel has no IPVS")
	// ErrNoScheduler reports that a scheduler's module is neither loaded nor loadable.
	ErrNoScheduler = errors.New("the kernel has no such IPVS scheduler")

	errLongDump = errors.New("the dump is long")
)

// A Client reads and writes the IPVS table of the process's network namespace.
// It is safe for concurrent use, and a read never holds up a write.
type Client struct {
	nl, short *nlsock.Client
	family    uint16 // the generic netlink family's number
	// deletedAt is when Apply last deleted something.
	deletedAt atomic.Pointer[time.Time]
}

// Open checks that IPVS can be used. It fails with ErrUnavailable, or with
// os.ErrPermission without CAP_NET_ADMIN.
func Open() (*Client, error) {
	family, err := resolveFamily()
	c := &Client{nl: nlsock.New(unix.NETLINK_GENERIC), short: nlsock.NewForShortDumps(unix.NETLINK_GENERIC), family: family}
	if err == nil {
		// Anyone may resolve the family, but even its reads need the capability.
		var b nlsock.Batch
		begin(&b, c.family, cmdGetInfo, 0)
		err = c.nl.Query(&b, nil)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("open IPVS: %w", err)
	}
	return c, nil
}

// resolveFamily finds the generic netlink family's number, and so has the kernel load ip_vs.
func resolveFamily() (uint16, error) {
	family, err := netlink.GenlFamilyGet(genlName)
	if errors.Is(err, unix.ENOENT) {
		// Before Linux 5.16 it takes the xtables match "ipvs", which depends on the module.
		nl := nlsock.New(unix.NETLINK_NETFILTER)
		defer nl.Close()
		if err := nl.FindMatch(unix.NFPROTO_IPV4, "ipvs", 0); errors.Is(err, unix.EPERM) {
			return 0, err
		}
		family, err = netlink.GenlFamilyGet(genlName)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, ErrUnavailable
	case err != nil:
		return 0, err
	}
	return family.ID, nil
}

// Close releases the Client's sockets and leaves the table as it is.
func (c *Client) Close() {
	c.nl.Close()
	c.short.Close()
}

// VirtualServers lists every virtual server, in no particular order.
// One that is created or deleted during the call may or may not be listed.
func (c *Client) VirtualServers() ([]VirtualServer, error) {
	var b nlsock.Batch
	begin(&b, c.family, cmdGetService, unix.NLM_F_DUMP)
	servers, err := dumpWhole(c, &b, decodeVirtualServer, func(s VirtualServer) Key { return s.Key })
	if err != nil {
		return nil, fmt.Errorf("list virtual servers: %w", err)
	}
	return servers, nil
}

// VirtualServer reads one virtual server, and reports whether it exists.
func (c *Client) VirtualServer(key Key) (VirtualServer, bool, error) {
	servers, err := nlsock.Collect(c.nl, c.requestFor(key, cmdGetService, 0), decodeVirtualServer)
	if err == nil && len(servers) != 1 {
		err = nlsock.ErrMalformed
	}
	switch {
	case errors.Is(err, unix.ESRCH):
		return VirtualServer{}, false, nil
	case err != nil:
		return VirtualServer{}, false, fmt.Errorf("read virtual server %s: %w", key, err)
	}
	return servers[0], true, nil
}

// RealServers lists a virtual server's real servers, the newest first. A missing one has none.
// One that is created or deleted during the call may or may not be listed.
func (c *Client) RealServers(key Key) ([]RealServer, error) {
	// Most lists fit one short datagram. To abandon a dump costs its socket, so a few more are read to the end.
	const mostInShortDump = 32
	request := c.requestFor(key, cmdGetDest, unix.NLM_F_DUMP)
	count := 0
	datagrams, err := nlsock.Datagrams(c.short, request, func(payload []byte) (RealServer, error) {
		count++
		if count > mostInShortDump {
			return RealServer{}, errLongDump
		}
		return decodeRealServer(payload)
	})
	servers, whole := inOneDatagram(datagrams)
	if !whole || errors.Is(err, errLongDump) {
		servers, err = dumpWhole(c, request, decodeRealServer, func(s RealServer) netip.AddrPort { return s.Addr })
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return nil, fmt.Errorf("list real servers of %s: %w", key, err)
	}
	return servers, nil
}

// Apply runs the ops in order and returns one result for each. A failure does
// not stop the ops after it. An op whose outcome is unknown counts as failed.
func (c *Client) Apply(ops []Op) []error {
	errs := c.apply(ops)
	if slices.ContainsFunc(ops, Op.Deletes) {
		c.deletedAt.Store(new(time.Now()))
	}
	return errs
}

func (c *Client) apply(ops []Op) []error {
	var b nlsock.Batch
	b.Grow(len(ops), 160)
	for _, op := range ops {
		if err := op.validate(); err != nil {
			b.Reject(err)
			continue
		}
		putOp(&b, c.family, op)
	}
	errs := c.nl.Send(&b)
	for i, err := range errs {
		if err != nil {
			errs[i] = opError(ops[i], err)
		}
	}
	return errs
}

// opError says what the kernel means by err, or returns nil if op's aim is met.
func opError(op Op, err error) error {
	noVirtual := errors.Is(err, unix.ESRCH)
	noEntry := errors.Is(err, unix.ENOENT)
	switch {
	case (op.Verb == DeleteVirtual || op.Verb == DeleteReal) && (noVirtual || noEntry):
		return nil
	case noVirtual:
		return fmt.Errorf("%s: the virtual server is missing (%w)", op, err)
	case noEntry && op.Verb == UpdateReal:
		return fmt.Errorf("%s: the real server is missing (%w)", op, err)
	case noEntry && op.Settings.Engine != "":
		return fmt.Errorf("%s: %w or persistence engine (%w)", op, ErrNoScheduler, err)
	case noEntry && (op.Verb == CreateVirtual || op.Verb == UpdateVirtual):
		return fmt.Errorf("%s: %w (%w)", op, ErrNoScheduler, err)
	}
	return fmt.Errorf("%s: %w", op, err)
}

// CheckScheduler fails with ErrNoScheduler if the kernel lacks a scheduler. It
// may load the scheduler's module, but leaves the table as it was.
func (c *Client) CheckScheduler(name string) error {
	if err := validateName("scheduler", name); err != nil {
		return fmt.Errorf("check scheduler %q: %w: %w", name, ErrNoScheduler, err)
	}
	// The kernel looks up the scheduler before it refuses an IPv6 netmask of
	// no bits, so this always fails and the errno gives the answer.
	var b nlsock.Batch
	putOp(&b, c.family, Op{
		Verb:     CreateVirtual,
		Key:      trialKey6,
		Settings: Settings{Scheduler: name, Netmask: netip.IPv6Unspecified()},
	})
	err := c.nl.Query(&b, nil)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		err = c.trySchedulerInIPv4(name)
	}
	switch {
	case err == nil, errors.Is(err, unix.EINVAL):
		return nil
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("check scheduler %q: %w", name, ErrNoScheduler)
	default:
		return fmt.Errorf("check scheduler %q: %w", name, err)
	}
}

// requestFor builds a read that concerns one virtual server.
func (c *Client) requestFor(key Key, cmd uint8, flags uint16) *nlsock.Batch {
	var b nlsock.Batch
	if err := key.validate(); err != nil {
		b.Reject(err)
		return &b
	}
	begin(&b, c.family, cmd, flags)
	b.Nest(cmdAttrService)
	putKey(&b, key)
	b.End()
	return &b
}
