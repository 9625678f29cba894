package nlsock

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Commit sends one nfnetlink transaction. b must hold NFNL_MSG_BATCH_BEGIN, at least one request, and
// NFNL_MSG_BATCH_END. The kernel applies all requests or none. The error wraps each different errno once.
//
// Commit has no timeout, because the kernel may load modules inside the system call.
func (c *Client) Commit(b *Batch) error {
	s, err := c.take()
	if err != nil {
		return err
	}
	defer c.release(s)

	for i := range b.Len() {
		// Ask for an ack on the last real request. In older kernels,
		// nfnetlink_rcv_batch never acknowledges NFNL_MSG_BATCH_END.
		b.seal(i, s.seq, i == b.Len()-2)
		s.seq++
	}
	// A transaction must fit in one write, so enlarge the send buffer. If that fails, the write reports the error.
	if len(b.buf) > maxChunkBytes && unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(b.buf)) != nil {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, len(b.buf))
	}
	if err = s.write(b.buf); err == nil {
		err = s.readAnswers()
	}
	s.unclear = err != nil
	return err
}

// readAnswers reads the kernel's answers to a transaction, and returns the refusals among them as one error.
// It does not wait, because every answer was queued before the write returned.
func (s *socket) readAnswers() error {
	var seen []error // each different answer, nil for an ack
	var refusal error
	for {
		m, err := s.read(unix.MSG_DONTWAIT)
		switch errno := m.errno(); {
		case errors.Is(err, ErrOverflow): // only refusals can overflow the buffer, and the first refusals are still queued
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
