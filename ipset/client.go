// Package ipset manages the kernel's IP sets over netlink.
//
// Sets and entries are validated before they are written. Many entries are written in one system call, with one result
// for each, and every write is safe to repeat. Sets are created with kube-proxy's parameters, because kube-proxy
// refuses to use an existing set that has other parameters. A set that fills up is replaced by a larger copy.
package ipset

import (
	"errors"
	"fmt"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// kube-proxy's parameters for a hash set.
const (
	defaultHashSize = 1024
	defaultMaxElem  = 65536
)

// A Client manages the sets of the process's network namespace. It is safe for
// concurrent use. A read blocks only the writes that grow or destroy a set.
type Client struct {
	// short has a small read buffer, which makes short dumps cheaper. sock serves everything else.
	sock, short *nlsock.Client

	// writing serializes writes, so that no write goes to a set while grow copies that set.
	writing sync.Mutex
	// listing is read-locked during a dump, and write-locked to swap or destroy a set. The kernel refuses both
	// while the set is being dumped (ip_set_swap and ip_set_destroy check ref_netlink). Lock writing before listing.
	listing sync.RWMutex
}

// New returns a Client. It does not talk to the kernel yet.
func New() *Client {
	return &Client{sock: nlsock.New(unix.NETLINK_NETFILTER), short: nlsock.NewForShortDumps(unix.NETLINK_NETFILTER)}
}

// Close releases the Client's sockets and leaves the sets as they are.
func (c *Client) Close() {
	c.sock.Close()
	c.short.Close()
}

// CheckProtocol returns nil if the kernel speaks the ipset protocol version that Index needs.
// If the kernel's version is too old, it fails with errors.ErrUnsupported.
func (c *Client) CheckProtocol() error {
	newest, _, err := netlink.IpsetProtocol()
	if err == nil {
		err = checkProtocol(newest)
	}
	if errors.Is(err, unix.EINVAL) { // nfnetlink_rcv_msg returns EINVAL for an unknown subsystem
		err = fmt.Errorf("the kernel has no ipset support (%w)", err)
	}
	if err != nil {
		return fmt.Errorf("check the ipset protocol: %w", err)
	}
	return nil
}

func checkProtocol(newest uint8) error {
	if newest < protocolWithIndex {
		return fmt.Errorf("the kernel has version %d, and only %d tells a set's index to nftables rules (%w)", newest, protocolWithIndex, errors.ErrUnsupported)
	}
	return nil
}

// CheckType returns nil if sets of a type can be created. It may load the type's module,
// but creates nothing. Without CAP_NET_ADMIN it fails with os.ErrPermission.
func (c *Client) CheckType(t Type) error {
	var b nlsock.Batch
	begin(&b, nl.IPSET_CMD_TYPE, 0)
	b.String(nl.IPSET_ATTR_TYPENAME, t.String())
	b.Uint8(nl.IPSET_ATTR_FAMILY, unix.NFPROTO_IPV4)
	switch err := c.sock.Query(&b, nil); {
	case errors.Is(err, unix.EINVAL): // nfnetlink_rcv_msg returns EINVAL for an unknown subsystem
		return fmt.Errorf("check ipset type %s: the kernel has no ipset support (%w)", t, err)
	case errors.Is(err, unix.EEXIST): // a module of the type's name loaded, but the type is still missing
		return fmt.Errorf("check ipset type %s: %w", t, explain(unix.Errno(nl.IPSET_ERR_FIND_TYPE)))
	case err != nil:
		return fmt.Errorf("check ipset type %s: %w", t, explain(err))
	}
	return nil
}

// Ensure creates the set if it is missing. An existing set of the same type and family keeps
// its entries and its size. An existing set of another type or family is replaced by an
// empty set. That replacement fails with ErrInUse while rules refer to the old set.
func (c *Client) Ensure(s Set) error {
	if err := s.validate(); err != nil {
		return fmt.Errorf("create ipset: %w", err)
	}
	c.writing.Lock()
	defer c.writing.Unlock()

	var found header
	err := c.sock.Query(request(nl.IPSET_CMD_HEADER, 0, s.Name), func(_ uint16, payload []byte) error {
		found = decodeHeader(nlsock.NetfilterAttrs(payload))
		return nil
	})
	switch {
	case errors.Is(err, unix.ENOENT):
	case err != nil:
		return fmt.Errorf("read ipset %s: %w", s.Name, explain(err))
	case found == s.header():
		return nil
	default:
		if err := c.destroy(s.Name); err != nil {
			return fmt.Errorf("replace ipset %s, which is %s and not %s: %w", s.Name, found, s.header(), explain(err))
		}
	}
	if err := c.sock.Query(createRequest(s, defaultHashSize, defaultMaxElem), nil); err != nil {
		return fmt.Errorf("create ipset %s as %s: %w", s.Name, s.header(), explain(err))
	}
	return nil
}

// Destroy removes a set, and any copy left over from growing it. It succeeds if the set
// is already gone, and fails with ErrInUse while rules refer to the set.
func (c *Client) Destroy(name string) error {
	if err := validateName(name); err != nil {
		return fmt.Errorf("destroy ipset: %w", err)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	for _, n := range []string{name, tempName(name)} {
		if err := c.destroy(n); err != nil {
			return fmt.Errorf("destroy ipset %s: %w", n, explain(err))
		}
	}
	return nil
}

func (c *Client) destroy(name string) error {
	c.listing.Lock()
	defer c.listing.Unlock()
	if err := c.sock.Query(request(nl.IPSET_CMD_DESTROY, 0, name), nil); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// Index returns the number by which a rule refers to a set. Growing the set
// does not change it. A missing set fails with os.ErrNotExist.
func (c *Client) Index(name string) (uint16, error) {
	if err := validateName(name); err != nil {
		return 0, fmt.Errorf("look up ipset: %w", err)
	}
	var index uint16
	err := c.sock.Query(request(cmdGetByName, 0, name), func(_ uint16, payload []byte) error {
		value := nlsock.Find(nlsock.NetfilterAttrs(payload), attrIndex)
		if len(value) != 2 {
			return nlsock.ErrMalformed
		}
		index = nlsock.BigUint16(value)
		return nil
	})
	if err != nil {
		return 0, fmt.Errorf("look up ipset %s: %w", name, explain(err))
	}
	return index, nil
}
