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

// Entries lists a set, in no particular order. A missing set is empty; one of
// another type or family fails with ErrWrongType.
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

// Apply runs the ops in order and returns one result for each. A failure does
// not stop the ops after it, and an op whose outcome is unknown counts as failed.
//
// Adding an entry that is there succeeds, as does deleting one that is gone,
// even with its set. Adding to a missing set fails with os.ErrNotExist. A full
// set is grown.
func (c *Client) Apply(ops []Op) []error {
	c.writing.Lock()
	defer c.writing.Unlock()

	errs := c.send(ops)
	var growErrs map[Set]error // holds each set that was found full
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

// growAndRepeat makes room in s, runs its ops again and updates their errs. The
// ops that succeeded are repeated too, or an add that is retried could undo a
// delete that came after it.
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

// grow swaps s for a copy with room for extra entries, and as many again as it
// then holds. The swap is atomic, and rules that refer to s follow it.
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
	// A table that starts large saves rehashing it at each doubling.
	hashSize := uint32(max(defaultHashSize, len(entries)/2))
	if err := c.sock.Query(createRequest(temp, hashSize, maxElem), nil); err != nil {
		return fmt.Errorf("create ipset %s: %w", temp.Name, explain(err))
	}
	// A copy that stays behind is harmless, and the next grow or Destroy takes it.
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

// tempName names the copy that is made to grow a set. It is a checksum because
// the set's own name may leave no room for a suffix.
func tempName(name string) string {
	return fmt.Sprintf("ipvs-proxy-grow-%08x", crc32.ChecksumIEEE([]byte(name)))
}
