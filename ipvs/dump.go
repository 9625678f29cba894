package ipvs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// The kernel writes a long list in several datagrams, and resumes each at a position that it has counted
// (ip_vs_genl_dump_services and ip_vs_genl_dump_dests in net/netfilter/ipvs/ip_vs_ctl.c). A deletion between two
// datagrams therefore hides an unrelated entry, and an insertion repeats one. The dump is not marked as
// interrupted. The position of a virtual server counts those of all network namespaces.
//
// Each datagram alone is exact, and entries keep their order. So a list is dumped again, cut
// in other places, until the datagrams overlap from its first entry to its last.

const maxDumps = 10

var errKeepsChanging = errors.New("the kernel's list kept changing while it was read")

// dumpWhole returns, once each and in the kernel's order, at least the entries that exist throughout the call.
func dumpWhole[T any, K comparable](c *Client, request *nlsock.Batch, decode func([]byte) (T, error), keyOf func(T) K) ([]T, error) {
	return joinDumps(keyOf, func(attempt int) ([]nlsock.Datagram[T], error) {
		if attempt%2 == 0 {
			return nlsock.Datagrams(c.nl, request, decode)
		}
		// A new socket's first datagram is short, which moves all the later cuts. Each size moves them in another way.
		other := nlsock.NewWithBuffer(unix.NETLINK_GENERIC, nlsock.LongestDatagram-(attempt/2)<<10)
		defer other.Close()
		return nlsock.Datagrams(other, request, decode)
	})
}

func joinDumps[T any, K comparable](keyOf func(T) K, dump func(attempt int) ([]nlsock.Datagram[T], error)) ([]T, error) {
	list := linkedList[T, K]{keyOf: keyOf}
	for attempt := range maxDumps {
		if attempt > 2 {
			time.Sleep(time.Duration(attempt*attempt) * 2 * time.Millisecond) // changes come in bursts
		}
		datagrams, err := dump(attempt)
		if err != nil {
			return nil, err
		}
		if entries, ok := inOneDatagram(datagrams); ok {
			return entries, nil
		}
		list.add(datagrams)
		if entries, ok := list.walk(); ok {
			return entries, nil
		}
	}
	return nil, errKeepsChanging
}

// inOneDatagram returns the entries of a dump, if the kernel wrote its whole list in one step.
func inOneDatagram[T any](datagrams []nlsock.Datagram[T]) ([]T, bool) {
	switch {
	case len(datagrams) == 0:
		return nil, true
	case datagrams[0].Full:
		return nil, false
	default:
		return datagrams[0].Items, true
	}
}

// linkedList holds which entries were seen next to each other in one datagram.
type linkedList[T any, K comparable] struct {
	keyOf func(T) K
	first *link[T]
	byKey map[K]*link[T]

	dumps    int
	inLatest int // how many entries the latest dump had
}

type link[T any] struct {
	entry  *T
	next   *link[T] // nil if it is the last, or if each datagram ended with it
	isLast bool
	dump   int // the latest that had it
}

// add takes in one dump. What a later dump says of an entry replaces what an earlier one said.
func (l *linkedList[T, K]) add(datagrams []nlsock.Datagram[T]) {
	if l.byKey == nil {
		l.byKey = make(map[K]*link[T], len(datagrams)*len(datagrams[0].Items))
	}
	l.dumps++
	l.inLatest = 0
	for _, datagram := range datagrams {
		var previous *link[T]
		for i := range datagram.Items {
			current := l.update(&datagram.Items[i])
			if previous != nil {
				previous.next = current
				previous.isLast = false
			}
			previous = current
		}
		if !datagram.Full {
			previous.next = nil
			previous.isLast = true
		}
	}
	l.first = l.byKey[l.keyOf(datagrams[0].Items[0])]
}

func (l *linkedList[T, K]) update(entry *T) *link[T] {
	key := l.keyOf(*entry)
	found := l.byKey[key]
	if found == nil {
		found = &link[T]{}
		l.byKey[key] = found
	}
	if found.dump != l.dumps {
		found.dump = l.dumps
		l.inLatest++
	}
	found.entry = entry
	return found
}

// walk returns the entries from the first to the last, unless there is a gap between them.
// An entry that was deleted and created again has moved, so its old link may skip entries or close a circle.
func (l *linkedList[T, K]) walk() ([]T, bool) {
	count := 0
	ofLatest := 0
	for at := l.first; at != nil && count < len(l.byKey); at = at.next {
		count++
		if at.dump == l.dumps {
			ofLatest++
		}
		if at.isLast && ofLatest == l.inLatest {
			return l.entries(count), true
		}
	}
	return nil, false
}

func (l *linkedList[T, K]) entries(count int) []T {
	entries := make([]T, 0, count)
	for at := l.first; at != nil; at = at.next {
		entries = append(entries, *at.entry)
	}
	return entries
}
