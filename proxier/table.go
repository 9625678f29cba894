package proxier

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// table is a countedTable of any kind of object. The read at start, the retries and the
// checks against the kernel are written against this interface, and so serve every kind.
type table interface {
	// adopt replaces what is remembered of the kernel with what the kernel lists now, and returns how many objects that is.
	adopt() (listed int, err error)
	// requeue queues the failed writes that are due by the given time, and all writes that writeQueued has put off untried.
	requeue(by time.Time)
	// nextRetry returns when the first retry is due, or the zero time if no object waits for a retry.
	nextRetry() time.Time

	// snapshot copies what is remembered. It returns the comparison with the kernel, to be run beside the loop.
	snapshot() comparison
	// kernelSize asks the kernel how many objects it has. It is only for ipsets. Any goroutine may call it.
	kernelSize() (int, error)
	// rememberedSize returns how many objects the kernel should have.
	rememberedSize() int
	// sample picks an object that the kernel should have, and returns a function that
	// asks the kernel whether that object is missing. It returns nil if it has picked none. It is only for ipsets.
	sample() (isMissing func() bool)
}

// object is a kernel object that has no settings: it is either there or not.
type object interface {
	comparable
	fmt.Stringer
}

// kernelTable is how a countedTable reads and writes its objects.
type kernelTable[K object] struct {
	// part labels the writes and failures in the metrics.
	part        metrics.Part
	list        func() ([]K, error)
	add, remove func([]K) []error

	// size and contains are set for ipsets, which send no notifications and must be polled.
	size     func() (int, error)
	contains func(K) (bool, error)
	// listIsStable is set if a removal during a list cannot hide another object from that list.
	listIsStable bool
	// hasCopy, if set, selects the objects of which the kernel has a second copy that list does not show.
	// Such an object counts as absent only once we have removed it.
	hasCopy func(K) bool
}

// countedTable tracks one kind of kernel object that several Services may share: the
// entries of an ipset, nftables elements, addresses or routes.
//
// It counts each object's users, and remembers whether the kernel has the object. An object is wanted while it has a user.
// Between syncs, every object that is wanted but not present, or unwanted but not absent, is in toAdd, toRemove or waiting.
type countedTable[K object] struct {
	kernel  kernelTable[K]
	records map[K]record
	// toAdd and toRemove may hold an object twice, or an object that no longer needs its write.
	toAdd, toRemove []K
	// waiting holds the objects whose write is to be retried. Either the write failed, or it was not tried because
	// another write must succeed first or a feature still needs the object.
	waiting retries[K]
	// onMissing, if set, is called with the objects that an audit has found missing.
	onMissing func([]K)
	// onWritten, if set, is called after each write, with its error.
	onWritten func(key K, to presence, err error)

	audits auditLog[K]
}

type record struct {
	users int32
	state presence
}

func (r record) needsAdding() bool   { return r.users > 0 && r.state != present }
func (r record) needsRemoving() bool { return r.users == 0 && r.state != absent }

// presence is what is known of an object in the kernel.
type presence uint8

const (
	absent presence = iota
	present
	unknown  // the kernel may or may not have the object, as after a failed write
	inFlight // a stage has taken the object from its queue, and is about to write it
)

func newCountedTable[K object](kernel kernelTable[K]) *countedTable[K] {
	return &countedTable[K]{kernel: kernel, records: map[K]record{}}
}

// count adds a user of an object if change is 1, and removes a user if change is -1.
func (t *countedTable[K]) count(key K, change int32) {
	r := t.records[key]
	r.users += change
	t.update(key, r)
}

func (t *countedTable[K]) state(key K) presence { return t.records[key].state }

func (t *countedTable[K]) users(key K) int32 { return t.records[key].users }

// lacks returns why the kernel is not known to have a wanted object, or nil if the kernel has it.
func (t *countedTable[K]) lacks(key K) error {
	if t.state(key) == present {
		return nil
	}
	return cmp.Or(t.waiting.cause(key), errHeldBack)
}

// update stores a record, and queues the write that the record needs, if any.
func (t *countedTable[K]) update(key K, r record) {
	t.store(key, r)
	switch {
	case r.needsAdding():
		t.toAdd = append(t.toAdd, key)
	case r.needsRemoving():
		t.toRemove = append(t.toRemove, key)
	default:
		t.waiting.remove(key)
	}
}

func (t *countedTable[K]) store(key K, r record) {
	if r == (record{}) {
		delete(t.records, key)
	} else {
		t.records[key] = r
	}
}

func (t *countedTable[K]) requeue(by time.Time) {
	for _, key := range t.waiting.due(by) {
		t.update(key, t.records[key])
	}
}

func (t *countedTable[K]) nextRetry() time.Time { return t.waiting.next }

// queue returns the objects that wait to be made present, or absent.
func (t *countedTable[K]) queue(to presence) *[]K {
	if to == present {
		return &t.toAdd
	}
	return &t.toRemove
}

// writeQueued makes the queued objects present, or absent. An object for which mustWait is true is not written.
// That object goes into waiting, with the cause errHeldBack, until the next retry.
func (t *countedTable[K]) writeQueued(r *round, to presence, mustWait func(K) bool) {
	queued := *t.queue(to)
	*t.queue(to) = nil
	keys := queued[:0]
	for _, key := range queued {
		known := t.records[key]
		needsWrite := to == present && known.needsAdding() || to == absent && known.needsRemoving()
		switch {
		case known.state == inFlight || !needsWrite:
		case mustWait(key):
			t.waiting.add(key, errHeldBack)
		default:
			t.records[key] = record{users: known.users, state: inFlight}
			keys = append(keys, key)
		}
	}
	t.write(r, keys, to)
}

// write makes objects present, or absent, and reports whether every write succeeded.
func (t *countedTable[K]) write(r *round, keys []K, to presence) bool {
	apply := t.kernel.add
	if to == absent {
		apply = t.kernel.remove
	}
	failures := len(r.failures)
	for some := range slices.Chunk(keys, opsPerBatch) {
		for i, err := range apply(some) {
			t.recordWrite(some[i], to, err)
			r.Writes[t.kernel.part]++
			if err != nil {
				r.fail(t.kernel.part, nil, t.waiting.backoffs[some[i]])
			}
		}
	}
	return len(r.failures) == failures
}

// recordWrite remembers the outcome of one write. After an error the object's state is unknown, and the write is retried.
func (t *countedTable[K]) recordWrite(key K, to presence, err error) {
	t.audits.noteWrite(key, to)
	if t.onWritten != nil {
		t.onWritten(key, to, err)
	}
	if err != nil {
		to = unknown
		t.waiting.add(key, err)
	} else {
		t.waiting.remove(key)
	}
	t.store(key, record{users: t.users(key), state: to})
}
