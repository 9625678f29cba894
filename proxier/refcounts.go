package proxier

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// refCounts tracks kernel objects that are either there or not, and that several
// Services may share: addresses, set entries and nftables elements. An object
// is wanted while it has users.
type refCounts[K comparable] struct {
	part    metrics.Part
	records map[K]record
	// The queues may hold a key twice, or one that no longer needs its write.
	toAdd, toRemove []K
	// waiting holds the keys whose write failed or was held back.
	waiting retries[K]
	// hasCopy, if set, selects the keys of which the kernel has a second copy that no list shows.
	// Such a key is not absent when it is missing from a list, but only once we have removed it.
	hasCopy func(K) bool

	// taken numbers the snapshots, and open counts those that are out. Meanwhile
	// written has, for each key that is written, the number of the latest snapshot.
	taken, open int
	written     map[K]int
	removed     int // counts the writes that may have removed a key
}

type record struct {
	users int32
	state presence
}

// presence is what is known of an object in the kernel.
type presence uint8

const (
	absent presence = iota
	present
	unknown  // a write failed, and may or may not have happened
	inFlight // handed out by additions or removals, and not yet settled
)

func newRefCounts[K comparable](part metrics.Part) *refCounts[K] {
	return &refCounts[K]{part: part, records: map[K]record{}}
}

// count notes that a user has come, with 1, or gone, with -1.
func (c *refCounts[K]) count(key K, change int32) {
	r := c.records[key]
	r.users += change
	c.update(key, r)
}

func (c *refCounts[K]) state(key K) presence { return c.records[key].state }

func (c *refCounts[K]) users(key K) int32 { return c.records[key].users }

// countPresent takes no longer than it does to walk the failed writes. It holds between syncs.
func (c *refCounts[K]) countPresent() int {
	count := len(c.records)
	for key := range c.waiting.backoffs {
		if c.state(key) != present {
			count--
		}
	}
	return count
}

// sample returns a key at random, and whether the kernel should have it.
func (c *refCounts[K]) sample() (key K, ok bool) {
	for key, r := range c.records {
		return key, r.state == present
	}
	return key, false
}

// update stores a record, and queues the write that it calls for.
func (c *refCounts[K]) update(key K, r record) {
	c.store(key, r)
	switch {
	case r.users > 0 && r.state != present:
		c.toAdd = append(c.toAdd, key)
	case r.users == 0 && r.state != absent:
		c.toRemove = append(c.toRemove, key)
	default:
		c.waiting.remove(key)
	}
}

func (c *refCounts[K]) store(key K, r record) {
	if r == (record{}) {
		delete(c.records, key)
	} else {
		c.records[key] = r
	}
}

// additions hands out the keys to add. Those for which hold, if given, is true
// wait for the next retry. The caller must settle the others.
func (c *refCounts[K]) additions(hold func(K) bool) []K {
	return c.handOut(&c.toAdd, hold, func(r record) bool { return r.users > 0 && r.state != present })
}

// removals is like additions, for the keys to remove.
func (c *refCounts[K]) removals(hold func(K) bool) []K {
	return c.handOut(&c.toRemove, hold, func(r record) bool { return r.users == 0 && r.state != absent })
}

func (c *refCounts[K]) handOut(queue *[]K, hold func(K) bool, due func(record) bool) []K {
	keys := (*queue)[:0]
	for _, key := range *queue {
		switch r := c.records[key]; {
		case r.state == inFlight || !due(r):
		case hold != nil && hold(key):
			c.waiting.add(key, errHeldBack)
		default:
			c.records[key] = record{users: r.users, state: inFlight}
			keys = append(keys, key)
		}
	}
	*queue = nil
	return keys
}

// settle records the outcome of a write that was to bring key to a state.
func (c *refCounts[K]) settle(key K, state presence, err error) {
	if state == absent {
		c.removed++
	}
	if err != nil {
		state = unknown
		c.waiting.add(key, err)
	} else {
		c.waiting.remove(key)
	}
	c.store(key, record{users: c.records[key].users, state: state})
	if c.written != nil {
		c.written[key] = c.taken
	}
}

// requeue gives the waiting keys another try, if they are due by a time.
func (c *refCounts[K]) requeue(by time.Time) {
	for _, key := range c.waiting.due(by) {
		c.update(key, c.records[key])
	}
}

// lacks says why the kernel is not known to have a wanted key, or returns nil.
func (c *refCounts[K]) lacks(key K) error {
	if c.state(key) == present {
		return nil
	}
	return cmp.Or(c.waiting.cause(key), errHeldBack)
}

// snapshot is what was remembered of a table before the kernel was read.
type snapshot[K comparable] struct {
	of              *refCounts[K] // for the loop alone
	number, removed int
	records         map[K]record
}

// drift is how the kernel differed from a snapshot.
type drift[K comparable] struct {
	of               *refCounts[K]
	number, removed  int
	missing, surplus []K
}

// snapshot must be followed by compare, and that by correct.
func (c *refCounts[K]) snapshot() snapshot[K] {
	c.taken = c.taken + 1
	c.open = c.open + 1
	if c.written == nil {
		c.written = map[K]int{}
	}
	return snapshot[K]{c, c.taken, c.removed, maps.Clone(c.records)}
}

// compare takes the result of reading the kernel, and uses the snapshot up. Any goroutine may call it.
func (s snapshot[K]) compare(found []K, err error) (drift[K], error) {
	d := drift[K]{of: s.of, number: s.number, removed: s.removed}
	if err != nil {
		return d, err
	}
	for _, key := range found {
		if s.records[key].state != present {
			d.surplus = append(d.surplus, key)
		}
		delete(s.records, key)
	}
	for key, r := range s.records {
		if r.state == present {
			d.missing = append(d.missing, key)
		}
	}
	return d, nil
}

// correct takes in the drift that no write has overtaken, queues the writes that it calls for, and returns it.
func (d drift[K]) correct() (missing, surplus []K) {
	c := d.of
	move := func(keys []K, from, to presence) []K {
		return slices.DeleteFunc(keys, func(key K) bool {
			r := c.records[key]
			if c.written[key] >= d.number || r.state != from {
				return true
			}
			r.state = to
			if to == absent && c.hasCopy != nil && c.hasCopy(key) {
				r.state = unknown
			}
			c.update(key, r)
			return false
		})
	}
	missing = slices.DeleteFunc(d.missing, func(key K) bool { return c.written[key] >= d.number })
	// But for ipsets, the kernel resumes a list by position, so each removal of ours meanwhile may have
	// hidden another object. Those are not called missing. They are written again, which does no harm.
	if len(missing) <= c.removed-d.removed && c.part != metrics.Sets {
		move(missing, present, unknown)
		missing = nil
	}
	missing = move(missing, present, absent)
	surplus = move(d.surplus, absent, present)
	c.open--
	if c.open == 0 {
		c.written = nil
	}
	return missing, surplus
}

// learn takes the result of reading the kernel on the loop itself.
func (c *refCounts[K]) learn(found []K, err error) error {
	d, err := c.snapshot().compare(found, err)
	d.correct()
	return err
}

// write brings keys to a state, and reports whether all got there.
func (c *refCounts[K]) write(r *round, keys []K, to presence, apply func([]K) []error) bool {
	failures := len(r.failures)
	for some := range slices.Chunk(keys, opsPerBatch) {
		for i, err := range apply(some) {
			c.settle(some[i], to, err)
			r.Writes[c.part]++
			if err != nil {
				r.fail(c.part, nil, c.waiting.backoffs[some[i]])
			}
		}
	}
	return len(r.failures) == failures
}

func setOf[K comparable](keys []K) map[K]struct{} {
	set := make(map[K]struct{}, len(keys))
	for _, key := range keys {
		set[key] = struct{}{}
	}
	return set
}
