package nlsock

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Offsets in struct nlmsghdr.
const (
	offLen   = 0
	offType  = 4
	offFlags = 6
	offSeq   = 8
)

// A Batch is a list of requests, encoded back to back in one buffer. The zero
// value is empty. Sending writes sequence numbers into the buffer, so a Batch
// serves one goroutine at a time.
type Batch struct {
	// Interrupted is optional. If it is nil, a dump fails when the kernel reports a concurrent change.
	// Otherwise the dump continues, and *Interrupted is set to true.
	Interrupted *bool

	buf      []byte
	requests []request
	nests    []int // offsets of the nested attributes that End has not closed yet
}

// A request is the part of Batch.buf from start up to the start of the next request.
type request struct {
	start    int
	rejected error // if set, the request has no bytes
}

// Begin starts a request. header is the fixed header of the netlink family, such as struct genlmsghdr.
// Begin adds NLM_F_REQUEST to flags, and the Client adds NLM_F_ACK where it needs an ack.
func (b *Batch) Begin(msgType, flags uint16, header []byte) {
	start := len(b.buf)
	b.requests = append(b.requests, request{start: start})
	b.buf = append(b.buf, make([]byte, unix.NLMSG_HDRLEN)...)
	binary.NativeEndian.PutUint16(b.buf[start+offType:], msgType)
	binary.NativeEndian.PutUint16(b.buf[start+offFlags:], flags|unix.NLM_F_REQUEST)
	b.buf = append(b.buf, header...)
	b.pad()
}

// Grow reserves memory for the given number of further requests, of about size bytes each.
func (b *Batch) Grow(requests, size int) {
	b.requests = slices.Grow(b.requests, requests)
	b.buf = slices.Grow(b.buf, requests*size)
}

// Reject adds a placeholder for a request that could not be built. Send returns err at the
// placeholder's index, so the results still match the caller's list.
func (b *Batch) Reject(err error) {
	b.requests = append(b.requests, request{start: len(b.buf), rejected: err})
}

// Len returns the number of requests, rejected ones included.
func (b *Batch) Len() int { return len(b.requests) }

// Bytes appends an attribute to the current request.
func (b *Batch) Bytes(attr uint16, value []byte) {
	b.attrHeader(attr, len(value))
	b.buf = append(b.buf, value...)
	b.pad()
}

// String appends a NUL-terminated string attribute.
func (b *Batch) String(attr uint16, value string) {
	b.attrHeader(attr, len(value)+1)
	b.buf = append(append(b.buf, value...), 0)
	b.pad()
}

// Uint8 appends a one-byte attribute.
func (b *Batch) Uint8(attr uint16, value uint8) {
	b.Bytes(attr, []byte{value})
}

// Uint16 appends an attribute in host byte order.
func (b *Batch) Uint16(attr, value uint16) {
	b.Bytes(attr, binary.NativeEndian.AppendUint16(make([]byte, 0, 2), value))
}

// Uint32 appends an attribute in host byte order.
func (b *Batch) Uint32(attr uint16, value uint32) {
	b.Bytes(attr, binary.NativeEndian.AppendUint32(make([]byte, 0, 4), value))
}

// BigUint16 appends an attribute in network byte order.
func (b *Batch) BigUint16(attr, value uint16) {
	b.Bytes(attr, binary.BigEndian.AppendUint16(make([]byte, 0, 2), value))
}

// BigUint32 appends an attribute in network byte order.
func (b *Batch) BigUint32(attr uint16, value uint32) {
	b.Bytes(attr, binary.BigEndian.AppendUint32(make([]byte, 0, 4), value))
}

// Addr appends an address of 4 or 16 bytes.
func (b *Batch) Addr(attr uint16, addr netip.Addr) {
	raw := addr.As16()
	b.Bytes(attr, raw[len(raw)-addr.BitLen()/8:])
}

// Nest opens an attribute that holds everything appended until End.
func (b *Batch) Nest(attr uint16) {
	b.nests = append(b.nests, len(b.buf))
	b.attrHeader(attr|unix.NLA_F_NESTED, 0)
}

// End closes the innermost open Nest.
func (b *Batch) End() {
	last := len(b.nests) - 1
	start := b.nests[last]
	b.nests = b.nests[:last]
	binary.NativeEndian.PutUint16(b.buf[start:], uint16(len(b.buf)-start))
}

// Payload returns request i without its netlink header, in the form in which Query hands over a reply. Tests feed the
// result to their decoders. The result is nil for a rejected request.
func (b *Batch) Payload(i int) []byte {
	if b.requests[i].rejected != nil {
		return nil
	}
	return b.span(i, i+1)[unix.NLMSG_HDRLEN:]
}

// span returns the bytes of requests[from:to].
func (b *Batch) span(from, to int) []byte {
	if to == len(b.requests) {
		return b.buf[b.requests[from].start:]
	}
	return b.buf[b.requests[from].start:b.requests[to].start]
}

// seal writes the length, the sequence number and the ack flag into the header of request i.
func (b *Batch) seal(i int, seq uint32, ack bool) {
	msg := b.span(i, i+1)
	flags := b.flags(i) &^ unix.NLM_F_ACK
	if ack {
		flags |= unix.NLM_F_ACK
	}
	binary.NativeEndian.PutUint32(msg[offLen:], uint32(len(msg)))
	binary.NativeEndian.PutUint16(msg[offFlags:], flags)
	binary.NativeEndian.PutUint32(msg[offSeq:], seq)
}

func (b *Batch) flags(i int) uint16 {
	return binary.NativeEndian.Uint16(b.buf[b.requests[i].start+offFlags:])
}

func (b *Batch) attrHeader(attr uint16, size int) {
	b.buf = binary.NativeEndian.AppendUint16(b.buf, uint16(unix.NLA_HDRLEN+size))
	b.buf = binary.NativeEndian.AppendUint16(b.buf, attr)
}

func (b *Batch) pad() {
	b.buf = append(b.buf, make([]byte, align(len(b.buf))-len(b.buf))...)
}

// align rounds n up to a multiple of 4, the alignment of both messages and attributes.
func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }
