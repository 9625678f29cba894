package nlsock

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// readBufferSize exceeds the 32 KiB to which the kernel fills a datagram.
	readBufferSize = 64 << 10
	// maxChunkBytes keeps one write far below the default send buffer.
	maxChunkBytes = 32 << 10
	// ackCost is an upper bound on the space that one ack takes in the receive buffer,
	// including its struct sk_buff. NETLINK_CAP_ACK keeps the request's body out of the ack.
	ackCost = 2 << 10
)

var errNoAnswer = errors.New("the kernel did not answer")

// A socket is a blocking netlink socket, used by one call at a time. It is not registered with Go's poller.
// The kernel answers within the system call that sends the request, so the poller would only add wake-ups.
type socket struct {
	fd       int
	seq      uint32 // the next unused sequence number
	maxChunk int    // how many acks fit the receive buffer
	buf      []byte
	unread   []byte // the rest of the datagram in buf
	unclear  bool   // replies may be lost or unread, so the socket must not be used again

	received   int // how many datagrams the socket has read
	lastLength int // the length of the latest datagram
}

func openSocket(protocol, bufferSize int) (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, fmt.Errorf("open netlink socket: %w", err)
	}
	timeout := unix.NsecToTimeval(Timeout.Nanoseconds())
	room, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	err = errors.Join(err,
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1))
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("set up netlink socket: %w", err)
	}
	if protocol == unix.NETLINK_ROUTE {
		// Strict checking makes the kernel filter a dump by the request's header.
		// Before Linux 4.20 the option does not exist, and dumps are merely longer.
		_ = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1)
	}
	return &socket{fd: fd, seq: 1, maxChunk: max(1, room/ackCost), buf: make([]byte, bufferSize)}, nil
}

func (s *socket) close() { _ = unix.Close(s.fd) }

// sendChunk sends requests from b.requests[from:] in one system call. It stops before a rejected request, and at
// s.maxChunk requests or maxChunkBytes, but always sends the first request. It stores the results of the sent requests
// in errs, and returns the index of the first request that it did not send.
func (s *socket) sendChunk(b *Batch, from int, errs []error) int {
	to := from + 1
	for to < b.Len() && to-from < s.maxChunk && b.requests[to].rejected == nil &&
		len(b.span(from, to+1)) <= maxChunkBytes {
		to++
	}
	first := s.seq
	for i := from; i < to; i++ {
		b.seal(i, s.seq, i == to-1)
		s.seq++
	}

	results := errs[from:to]
	settled := 0
	err := s.write(b.span(from, to))
	if err == nil {
		settled, err = s.readAcks(first, results)
	}
	if err != nil {
		s.unclear = true
		for i := settled; i < len(results); i++ {
			results[i] = err
		}
	}
	return to
}

// readAcks fills in the results of the requests whose sequence numbers start at first, and returns how many results are known.
// Only the last request asks for an ack. The kernel works in order and reports every failure,
// so an answer to one request proves that the unanswered requests before it succeeded.
func (s *socket) readAcks(first uint32, results []error) (settled int, err error) {
	for settled < len(results) {
		// Every answer was queued before the write returned.
		m, err := s.read(unix.MSG_DONTWAIT)
		if errors.Is(err, errNoAnswer) && settled > 0 {
			// Without CAP_NET_ADMIN, nfnetlink_rcv refuses the whole write with one
			// error for the first request. Report that error for the other requests too.
			err = fmt.Errorf("%w after an earlier request failed: %w", err, results[settled-1])
		}
		if err != nil {
			return settled, err
		}
		if i := m.seq - first; m.msgType == unix.NLMSG_ERROR && i < uint32(len(results)) {
			results[i] = m.errno()
			settled = int(i) + 1
		}
	}
	return settled, nil
}

// query sends the only request in b, and calls the function each for every reply. That function may be nil.
func (s *socket) query(b *Batch, each func(uint16, []byte) error) error {
	seq := s.seq
	s.seq++
	// A dump ends in NLMSG_DONE; anything else needs an ack to mark its end.
	b.seal(0, seq, b.flags(0)&unix.NLM_F_DUMP != unix.NLM_F_DUMP)

	s.unclear = true // until the end of the reply is read
	if err := s.write(b.span(0, 1)); err != nil {
		return err
	}
	for {
		m, err := s.read(0)
		if err != nil {
			return err
		}
		if m.seq != seq || m.msgType == unix.NLMSG_NOOP {
			continue
		}
		if m.flags&unix.NLM_F_DUMP_INTR != 0 {
			if b.Interrupted == nil {
				return errInterrupted
			}
			*b.Interrupted = true
		}
		if m.msgType == unix.NLMSG_ERROR || m.msgType == unix.NLMSG_DONE {
			s.unclear = false
			return m.errno()
		}
		if each != nil {
			if err := each(m.msgType, m.payload); err != nil {
				return err
			}
		}
	}
}

func (s *socket) write(data []byte) error {
	s.unread = nil
	return uninterrupted(func() error {
		_, err := unix.Write(s.fd, data)
		return err
	})
}

// read returns the next message, which is valid until the next read.
func (s *socket) read(flags int) (m message, err error) {
	for err == nil && len(s.unread) == 0 {
		err = uninterrupted(func() (err error) {
			s.unread, err = receive(s.fd, s.buf, flags)
			return err
		})
		s.received++
		s.lastLength = len(s.unread)
	}
	if err == nil {
		m, s.unread, err = cutMessage(s.unread)
	}
	return m, err
}

// uninterrupted repeats a system call that a signal interrupted. Each repeat restarts
// the socket's own timeout, so uninterrupted keeps a deadline for all repeats together.
func uninterrupted(call func() error) error {
	var deadline time.Time
	for {
		err := call()
		switch {
		case errors.Is(err, unix.EINTR) && deadline.IsZero():
			deadline = time.Now().Add(Timeout)
		case errors.Is(err, unix.EINTR) && time.Now().Before(deadline):
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EAGAIN):
			return fmt.Errorf("%w: %w", errNoAnswer, os.ErrDeadlineExceeded)
		default:
			return err
		}
	}
}

// receive reads one datagram. If the sender is not the kernel, receive drops the datagram and returns nil.
func receive(fd int, buf []byte, flags int) ([]byte, error) {
	n, from, err := unix.Recvfrom(fd, buf, flags|unix.MSG_TRUNC)
	switch {
	case errors.Is(err, unix.ENOBUFS):
		return nil, ErrOverflow
	case err != nil:
		return nil, err
	case n > len(buf):
		return nil, fmt.Errorf("%w: a datagram of %d bytes was cut short", ErrOverflow, n)
	}
	if sender, ok := from.(*unix.SockaddrNetlink); !ok || sender.Pid != 0 {
		return nil, nil
	}
	return buf[:n], nil
}
