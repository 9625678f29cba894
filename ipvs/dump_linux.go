package ipvs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// The kernel sends a long list in several datagrams. It starts each datagram by skipping as many entries
// as it has already passed (ip_vs_genl_dump_services and ip_vs_genl_dump_dests in net/netfilter/ipvs/ip_vs_ctl.c).
// A deletion between two datagrams therefore hides an unrelated entry, and an insertion repeats an entry.
// The kernel does not mark such a dump as interrupted. For virtual servers, a change in any
// network namespace has this effect, because the kernel counts the entries of all namespaces.
//
// Two facts make a complete result possible. Each single datagram is exact, and entries never change their order.
// So we dump the list again with the datagrams cut in other places, until the datagrams
// of all dumps overlap from the list's first entry to its last.

const maxDumps = 10

var errKeepsChanging = errors.New("the kernel's list kept changing while it was read")

// dumpWhole reads a complete list of virtual or real servers, even while other programs change the list.
// request is the dump request, decode decodes one reply, and keyOf identifies an entry.
//
// The result holds every entry that exists throughout the call, exactly once and in the kernel's order.
// An entry that is created or deleted during the call may or may not be in the result.
// If maxDumps dumps still leave a gap, dumpWhole fails with errKeepsChanging. It never returns a partial list.
func dumpWhole[T any, K comparable](c *Client, request *nlsock.Batch, decode func([]byte) (T, error), keyOf func(T) K) ([]T, error) {
	return joinDumps(keyOf, func(attempt int) ([]nlsock.Datagram[T], error) {
		if attempt%2 == 0 {
			return nlsock.Datagrams(c.nl, request, decode)
		}
		// Odd attempts use a new socket. Its first datagram is short, which shifts the ends of all later datagrams.
		// Each of these sockets has another buffer size, so that each attempt cuts the list in other places.
		other := nlsock.NewWithBuffer(unix.NETLINK_GENERIC, nlsock.LongestDatagram-(attempt/2)<<10)
		defer other.Close()
		return nlsock.Datagrams(other, request, decode)
	})
}

// joinDumps calls dump until the datagrams of all calls together cover the whole list, and returns that list. After
// maxDumps calls, it fails with errKeepsChanging.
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

// linkedList joins the datagrams of several dumps. It links two entries if they were neighbours within one datagram.
type linkedList[T any, K comparable] struct {
	keyOf func(T) K
	first *link[T]
	byKey map[K]*link[T]

	dumps    int
	inLatest int // how many entries the latest dump had
}

type link[T any] struct {
	entry  *T
	next   *link[T] // nil for the list's last entry, and for an entry that so far was last in all its datagrams
	isLast bool
	dump   int // the number of the latest dump that contained the entry
}

// add links the entries of one dump. An entry's value and successor replace those from earlier dumps.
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

// update records an entry of the current dump, and returns the entry's link.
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

// walk follows the links from the first entry to the last, and returns the entries. It returns false if a link is missing.
// An entry that was deleted and created again has a new position, so its old link may skip entries or form a loop.
// walk therefore also returns false if the links loop, or miss an entry of the latest dump.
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
