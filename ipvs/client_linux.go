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
// It is safe for concurrent use, and a read never blocks a write.
type Client struct {
	// short has a small read buffer, which makes short dumps cheaper. nl serves everything else.
	nl, short *nlsock.Client
	family    uint16 // the generic netlink family's number
	// deletedAt is when Apply last deleted a virtual or real server. A deletion may make the kernel walk its
	// connection table, so Recreate waits until longestWalk has passed since that time.
	deletedAt atomic.Pointer[time.Time]
}

// Open loads IPVS if necessary, and returns a Client. It fails with ErrUnavailable
// if the kernel has no IPVS, and with os.ErrPermission without CAP_NET_ADMIN.
func Open() (*Client, error) {
	family, err := resolveFamily()
	c := &Client{nl: nlsock.New(unix.NETLINK_GENERIC), short: nlsock.NewForShortDumps(unix.NETLINK_GENERIC), family: family}
	if err == nil {
		// Resolving the family needs no privilege. Every IPVS request needs CAP_NET_ADMIN, so try a read.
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

// resolveFamily returns the number of IPVS's generic netlink family. Asking for the family makes the kernel load ip_vs.
func resolveFamily() (uint16, error) {
	family, err := netlink.GenlFamilyGet(genlName)
	if errors.Is(err, unix.ENOENT) {
		// Before Linux 5.16, asking for the family does not load ip_vs.
		// Ask for the xtables match "ipvs" instead, whose module depends on ip_vs.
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
// A virtual server that is created or deleted during the call may or may not be listed.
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

// RealServers lists a virtual server's real servers, the newest first. A missing virtual server has none.
// A real server that is created or deleted during the call may or may not be listed.
func (c *Client) RealServers(key Key) ([]RealServer, error) {
	// Most lists fit in one short datagram, so try the cheap socket first, and use dumpWhole if the list is longer.
	// Abandoning a dump closes its socket, so a dump of up to mostInShortDump entries is read to its end anyway.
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

// Apply writes the ops to the kernel in order, many in each system call.
//
// The result has one error for each op, at the same index. A nil error means that the
// kernel has done the op, or that the server to delete was already gone. Any other error
// names the op, and wraps the errno if the kernel refused the op. A missing scheduler is ErrNoScheduler.
//
// The ops are not a transaction: a failure neither stops later ops nor undoes earlier ones.
// An op whose answer was lost counts as failed, although the kernel may have done it.
// The caller can therefore record every op with a nil error as done.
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

// opError explains the errno that the kernel returned for op. It returns nil if op deletes a server that is already gone.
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
	// Ask for an IPv6 virtual server with a netmask of 0 bits, which the kernel always refuses.
	// ip_vs_add_service looks up the scheduler before it checks the netmask.
	// ENOENT therefore means that the scheduler is missing, and EINVAL that it is there.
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
