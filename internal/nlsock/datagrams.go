package nlsock

import (
	"os"

	"golang.org/x/sys/unix"
)

// A Datagram holds the replies that the kernel wrote in one step of a dump.
type Datagram[T any] struct {
	Items []T
	// Full is set if the kernel may have stopped for lack of room. Otherwise it had reached the end of its list.
	Full bool
}

const (
	// LongestDatagram is the most that the kernel fills, however large a read is.
	LongestDatagram = 32 << 10
	// skbOverhead is an upper bound on the bytes of a datagram that the kernel reserves for struct skb_shared_info.
	skbOverhead = 512
	// longestItem is an upper bound on the size of one message in the dumps that Datagrams reads.
	longestItem = 768
)

// shortestDatagram is what the kernel allocates for a socket that has not read yet (NLMSG_GOODSIZE).
func shortestDatagram() int { return min(os.Getpagesize(), 8<<10) }

// Datagrams runs a dump and returns the decoded replies, grouped by the datagram that carried them.
// It is for a dump that the kernel resumes by position and never marks as interrupted, such as ip_vs_genl_dump_services.
// In such a dump, only the items within one datagram are certain to be neighbours in the kernel's list.
// The result ends with the first datagram that is not full.
func Datagrams[T any](c *Client, b *Batch, decode func(payload []byte) (T, error)) ([]Datagram[T], error) {
	var all []Datagram[T]
	err := c.withSocket(b, func(s *socket) error {
		var current int // the value of s.received for the datagram at the end of all
		return s.query(b, func(_ uint16, payload []byte) error {
			if s.received != current {
				if len(all) > 0 && !all[len(all)-1].Full {
					return nil // the list had already ended, and an insertion made the kernel repeat an item
				}
				current = s.received
				// The replies of a dump have about the same length.
				all = append(all, Datagram[T]{Items: make([]T, 0, s.lastLength/(unix.NLMSG_HDRLEN+len(payload))), Full: s.lastWasFull()})
			}
			item, err := decode(payload)
			last := &all[len(all)-1]
			last.Items = append(last.Items, item)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// lastWasFull reports whether the latest datagram may have had no room for another item.
func (s *socket) lastWasFull() bool {
	size := min(len(s.buf), LongestDatagram)
	if s.received == 1 {
		size = shortestDatagram()
	}
	return s.lastLength > size-skbOverhead-longestItem
}
