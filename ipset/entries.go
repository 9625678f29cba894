package ipset

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Entries lists a set's entries, in no particular order. A missing set has no entries.
// If the kernel's set has another type or family than s, Entries fails with ErrWrongType.
func (c *Client) Entries(s Set) ([]Entry, error) {
	if err := s.validate(); err != nil {
		return nil, fmt.Errorf("list ipset: %w", err)
	}
	c.listing.RLock()
	defer c.listing.RUnlock()

	var entries []Entry
	err := nlsock.Retry(func() error {
		entries = entries[:0]
		return c.sock.Query(request(nl.IPSET_CMD_LIST, unix.NLM_F_DUMP, s.Name), func(_ uint16, payload []byte) error {
			attrs := nlsock.NetfilterAttrs(payload)
			if found := decodeHeader(attrs); found.typeName != "" && found != s.header() {
				return fmt.Errorf("%w: it is %s and not %s", ErrWrongType, found, s.header())
			}
			for _, data := range nlsock.Attrs(nlsock.Find(attrs, nl.IPSET_ATTR_ADT)) {
				e, err := decodeEntry(s.Type, data)
				if err != nil {
					return err
				}
				entries = append(entries, e)
			}
			return nil
		})
	})
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("list ipset %s: %w", s.Name, explain(err))
	}
	return entries, nil
}

// Size counts a set's entries, at a cost that does not depend on their number. A missing set has none.
func (c *Client) Size(s Set) (size int, err error) {
	const flagListHeader = 1 << 2 // IPSET_FLAG_LIST_HEADER
	c.listing.RLock()
	defer c.listing.RUnlock()
	b := request(nl.IPSET_CMD_LIST, unix.NLM_F_DUMP, s.Name)
	b.BigUint32(nl.IPSET_ATTR_FLAGS|unix.NLA_F_NET_BYTEORDER, flagListHeader)
	err = c.short.Query(b, func(_ uint16, payload []byte) error {
		data := nlsock.Find(nlsock.NetfilterAttrs(payload), nl.IPSET_ATTR_DATA)
		if count := nlsock.Find(data, nl.IPSET_ATTR_ELEMENTS); count != nil {
			size = int(nlsock.BigUint(count))
		}
		return nil
	})
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return 0, fmt.Errorf("count the entries of ipset %s: %w", s.Name, explain(err))
	}
	return size, nil
}

// Contains reports whether a set holds an entry, at a cost that does not depend
// on its size. A missing set holds nothing. In a HashIPPortNet set, a Source of
// one address is also found in any network that covers it.
func (c *Client) Contains(s Set, e Entry) (bool, error) {
	var b nlsock.Batch
	putEntry(&b, nl.IPSET_CMD_TEST, s, e)
	err := c.sock.Query(&b, nil)
	if err != nil && !errors.Is(err, unix.Errno(nl.IPSET_ERR_EXIST)) && !errors.Is(err, unix.ENOENT) {
		return false, fmt.Errorf("look for %s in ipset %s: %w", e, s.Name, explain(err))
	}
	return err == nil, nil
}

// Apply adds and deletes entries in the order of ops, many in each system call. The ops may concern different sets.
//
// The result has one error for each op, at the same index. A nil error means that the op's aim is
// met: adding an existing entry succeeds, and so does deleting from a set that lacks the entry or does not exist.
// Adding to a missing set fails with os.ErrNotExist. Every op is therefore safe to repeat.
//
// The ops are not a transaction: a failure neither stops later ops nor undoes earlier ones.
// An op whose answer was lost counts as failed, although the kernel may have done it.
// If a set is full, Apply replaces it atomically by a larger copy, and repeats that set's ops.
func (c *Client) Apply(ops []Op) []error {
	c.writing.Lock()
	defer c.writing.Unlock()

	errs := c.send(ops)
	var growErrs map[Set]error // for each set that was full, the result of growing it
	for i, op := range ops {
		if !isFull(op, errs[i]) {
			continue
		}
		if _, tried := growErrs[op.Set]; !tried {
			if growErrs == nil {
				growErrs = map[Set]error{}
			}
			growErrs[op.Set] = c.growAndRepeat(op.Set, ops[i:], errs[i:])
		}
	}

	for i, op := range ops {
		switch err := errs[i]; {
		case err == nil, op.Delete && errors.Is(err, unix.ENOENT):
			errs[i] = nil
		case isFull(op, err) && growErrs[op.Set] != nil:
			errs[i] = fmt.Errorf("%s: the set is full and could not be grown: %w", op, growErrs[op.Set])
		default:
			errs[i] = fmt.Errorf("%s: %w", op, explain(err))
		}
	}
	return errs
}

func (c *Client) send(ops []Op) []error {
	var b nlsock.Batch
	b.Grow(len(ops), 96)
	for _, op := range ops {
		if op.Delete {
			putEntry(&b, nl.IPSET_CMD_DEL, op.Set, op.Entry)
		} else {
			putEntry(&b, nl.IPSET_CMD_ADD, op.Set, op.Entry)
		}
	}
	return c.sock.Send(&b)
}

func isFull(op Op, err error) bool {
	return op.Set.Type != BitmapPort && errors.Is(err, errHashFull)
}

// growAndRepeat grows s, repeats the ops that concern s, and stores their new results in errs.
// It also repeats the ops that had succeeded. Otherwise a repeated add could undo a later delete of the same entry.
func (c *Client) growAndRepeat(s Set, ops []Op, errs []error) error {
	again := slices.DeleteFunc(slices.Clone(ops), func(op Op) bool { return op.Set != s })
	if err := c.grow(s, len(again)); err != nil {
		return err
	}
	results := c.send(again)
	for i, op := range ops {
		if op.Set == s {
			errs[i] = results[0]
			results = results[1:]
		}
	}
	return nil
}

// grow replaces s by a copy with room for twice the sum of its entries and extra, and for at least defaultMaxElem
// entries. The swap is atomic, and rules that referred to s then refer to the copy.
func (c *Client) grow(s Set, extra int) error {
	entries, err := c.Entries(s)
	if err != nil {
		return err
	}
	temp := Set{Name: tempName(s.Name), Type: s.Type, IPv6: s.IPv6}
	if err := c.destroy(temp.Name); err != nil {
		return fmt.Errorf("destroy ipset %s: %w", temp.Name, explain(err))
	}
	maxElem := uint32(max(defaultMaxElem, 2*(len(entries)+extra)))
	// Start with a large hash table, so that the kernel need not rehash it while the entries are copied.
	hashSize := uint32(max(defaultHashSize, len(entries)/2))
	if err := c.sock.Query(createRequest(temp, hashSize, maxElem), nil); err != nil {
		return fmt.Errorf("create ipset %s: %w", temp.Name, explain(err))
	}
	// If destroying the temporary set fails, the leftover set is harmless, and the next grow or Destroy removes it.
	defer func() { _ = c.destroy(temp.Name) }()

	var b nlsock.Batch
	for _, e := range entries {
		putEntry(&b, nl.IPSET_CMD_ADD, temp, e)
	}
	for i, err := range c.sock.Send(&b) {
		if err != nil {
			return fmt.Errorf("copy %s: %w", entries[i], explain(err))
		}
	}
	return c.swap(s.Name, temp.Name)
}

func (c *Client) swap(name, other string) error {
	c.listing.Lock()
	defer c.listing.Unlock()
	b := request(nl.IPSET_CMD_SWAP, 0, name)
	b.String(nl.IPSET_ATTR_SETNAME2, other)
	if err := c.sock.Query(b, nil); err != nil {
		return fmt.Errorf("swap with ipset %s: %w", other, explain(err))
	}
	return nil
}

// tempName returns the name of the copy that grow makes of a set. It uses a checksum
// of the set's name, because the name itself may be too long to take a suffix.
func tempName(name string) string {
	return fmt.Sprintf("ipvs-proxy-grow-%08x", crc32.ChecksumIEEE([]byte(name)))
}
