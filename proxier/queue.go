package proxier

import (
	"container/heap"
	"iter"
	"math"
	"time"
)

// workQueue holds every virtual server that waits for something to be done.
//
// Each entry has a class, which says what is to be done, and a due time. Within a class, entries leave in the order
// of their due times, and otherwise in the order in which they came. A virtual server has at most one entry in each class.
//
// A sync works on the classes from toWrite to toSort. All of those but toWrite share one budget, which limits a sync's slow work.
// Timers drive the other classes.
type workQueue struct {
	classes [classCount]entryHeap
	// arrivals numbers the entries.
	arrivals uint64
	// created is the time from which due times count. Unlike the Unix epoch, it has a reading of the monotonic clock.
	created time.Time
}

// class is a kind of work.
type class uint8

const (
	// toWrite is for a virtual server that the next sync diffs and writes, whatever the budget.
	toWrite class = iota
	// toWriteInTurn is toWrite for a large Service, which is written over several syncs. The due time is not a time of the clock,
	// but a counter that makes large Services take turns. See backlog.
	toWriteInTurn
	// toRead is toWrite for a virtual server whose real servers have not been read since the start, and that seems to be in step.
	// The due time only orders the entries. See postponeReads.
	toRead
	// toChangeScheduler is for a virtual server that may still have another scheduler than the wanted one.
	toChangeScheduler
	// toSort is for a virtual server whose real servers may still be out of order.
	toSort
	// toRetry is for a virtual server whose write has failed, or was put off because another write must come first.
	// The entry stays until a sync has handled the virtual server with neither outcome.
	toRetry
	// toPollDrain is for a virtual server with a draining real server, whose connections or deadline must be looked at.
	toPollDrain
	// toPollWarmUp is for a virtual server with a real server whose weight still climbs.
	toPollWarmUp

	classCount
)

// dueTime orders the entries of a class. For most classes it is a time, from dueAt.
type dueTime int64

const (
	dueAtOnce dueTime = 0
	dueNever  dueTime = math.MaxInt64
)

// dueAt returns the due time for a time of the clock.
func (q *workQueue) dueAt(t time.Time) dueTime { return dueTime(t.Sub(q.created)) }

// put adds a virtual server to a class. If it is there already, put only changes its due time.
func (q *workQueue) put(server *virtualServer, c class, due dueTime) {
	h := &q.classes[c]
	h.class = c
	if server.isQueued(c) {
		i := server.places[c] - 1
		h.entries[i].due = due
		heap.Fix(h, int(i))
		return
	}
	q.arrivals++
	h.entries = append(h.entries, entry{server: server, due: due, arrival: q.arrivals})
	server.places[c] = int32(len(h.entries))
	heap.Fix(h, len(h.entries)-1)
}

// remove takes a virtual server out of a class, if it is there.
func (q *workQueue) remove(server *virtualServer, c class) {
	if server.isQueued(c) {
		heap.Remove(&q.classes[c], int(server.places[c]-1))
	}
}

// first returns the entry of a class that is due first. It reports false if the class is empty.
func (q *workQueue) first(c class) (entry, bool) {
	if q.isEmpty(c) {
		return entry{}, false
	}
	return q.classes[c].entries[0], true
}

// take removes and returns the first virtual server of a class, if that is due by the given time. Otherwise it returns nil.
func (q *workQueue) take(c class, by dueTime) *virtualServer {
	first, ok := q.first(c)
	if !ok || first.due > by {
		return nil
	}
	q.remove(first.server, c)
	return first.server
}

// takeAll removes and returns, in order, the virtual servers of a class that are due by the given time.
func (q *workQueue) takeAll(c class, by dueTime) (servers []*virtualServer) {
	for server := q.take(c, by); server != nil; server = q.take(c, by) {
		servers = append(servers, server)
	}
	return servers
}

func (q *workQueue) count(c class) int    { return len(q.classes[c].entries) }
func (q *workQueue) isEmpty(c class) bool { return q.count(c) == 0 }

// each yields the virtual servers of a class, in no particular order. The class must not change meanwhile.
func (q *workQueue) each(c class) iter.Seq[*virtualServer] {
	return func(yield func(*virtualServer) bool) {
		for _, e := range q.classes[c].entries {
			if !yield(e.server) {
				return
			}
		}
	}
}

// queuePlaces has, for each class, one more than the index of a virtual server's entry in the heap. It is 0 without an entry.
type queuePlaces [classCount]int32

func (s *virtualServer) isQueued(c class) bool { return s.places[c] != 0 }

type entry struct {
	server  *virtualServer
	due     dueTime
	arrival uint64
}

// entryHeap implements heap.Interface for the entries of one class.
type entryHeap struct {
	class   class
	entries []entry
}

func (h *entryHeap) Len() int { return len(h.entries) }

func (h *entryHeap) Less(i, j int) bool {
	a := &h.entries[i]
	b := &h.entries[j]
	return a.due < b.due || a.due == b.due && a.arrival < b.arrival
}

func (h *entryHeap) Swap(i, j int) {
	h.entries[i], h.entries[j] = h.entries[j], h.entries[i]
	h.entries[i].server.places[h.class] = int32(i + 1)
	h.entries[j].server.places[h.class] = int32(j + 1)
}

// Push is never called: put appends by itself, which spares an allocation for each entry.
func (*entryHeap) Push(any) {}

func (h *entryHeap) Pop() any {
	last := len(h.entries) - 1
	h.entries[last].server.places[h.class] = 0
	h.entries[last] = entry{}
	h.entries = h.entries[:last]
	if last == 0 {
		h.entries = nil // frees the memory of a large sync
	}
	return nil
}
