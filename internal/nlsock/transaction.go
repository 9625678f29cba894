package nlsock

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Commit sends one nfnetlink transaction, from NFNL_MSG_BATCH_BEGIN to
// NFNL_MSG_BATCH_END with at least one request between. The kernel applies all
// of it or none. The error wraps each different errno once.
//
// It takes as long as the kernel does, which loads modules inside the call.
func (c *Client) Commit(b *Batch) error {
	s, err := c.take()
	if err != nil {
		return err
	}
	defer c.release(s)

	for i := range b.Len() {
		b.seal(i, s.seq, i == b.Len()-2) // older kernels never acknowledge the end itself
		s.seq++
	}
	// A transaction must fit one write. Where the buffer cannot grow, the write fails by itself.
	if len(b.buf) > maxChunkBytes && unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(b.buf)) != nil {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, len(b.buf))
	}
	if err = s.write(b.buf); err == nil {
		err = s.readVerdicts()
	}
	s.unclear = err != nil
	return err
}

// readVerdicts reads every answer, all of which were queued before the write returned.
func (s *socket) readVerdicts() error {
	var seen []error // each different answer, nil for an ack
	var refusal error
	for {
		m, err := s.read(unix.MSG_DONTWAIT)
		switch errno := m.verdict(); {
		case errors.Is(err, ErrOverflow): // only refusals are that many, and the first are still queued
		case errors.Is(err, errNoAnswer) && len(seen) > 0:
			return refusal
		case err != nil:
			return err
		case m.msgType != unix.NLMSG_ERROR || slices.Contains(seen, errno):
		case refusal != nil && errno != nil:
			seen = append(seen, errno)
			refusal = fmt.Errorf("%w, then %w", refusal, errno)
		default:
			seen = append(seen, errno)
			refusal = cmp.Or(refusal, errno)
		}
	}
}
