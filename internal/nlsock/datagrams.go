package nlsock

import "os"

// A Datagram holds the replies that the kernel wrote in one step of a dump.
type Datagram[T any] struct {
	Items []T
	// Full is set if the kernel may have stopped for lack of room. Otherwise it had reached the end of its list.
	Full bool
}

const (
	// LongestDatagram is the most that the kernel fills, however large a read is.
	LongestDatagram = 32 << 10
	// skbOverhead exceeds the bytes of a datagram that the kernel keeps for struct skb_shared_info.
	skbOverhead = 512
	// longestItem exceeds each message of the dumps that Datagrams is for.
	longestItem = 768
)

// shortestDatagram is what the kernel allocates for a socket that has not read yet (NLMSG_GOODSIZE).
func shortestDatagram() int { return min(os.Getpagesize(), 8<<10) }

// Datagrams is Collect for a dump that the kernel resumes by position, and does not mark as interrupted.
// Only the items within one datagram are certain to be neighbours in the kernel's list.
// The result ends with the first datagram that is not full.
func Datagrams[T any](c *Client, b *Batch, decode func(payload []byte) (T, error)) ([]Datagram[T], error) {
	var all []Datagram[T]
	err := c.withSocket(b, func(s *socket) error {
		var current int // the number of the datagram that the last of all stands for
		return s.query(b, func(_ uint16, payload []byte) error {
			if s.received != current {
				if len(all) > 0 && !all[len(all)-1].Full {
					return nil // an insertion has made the kernel repeat an item
				}
				current = s.received
				all = append(all, Datagram[T]{Full: s.lastWasFull()})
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
