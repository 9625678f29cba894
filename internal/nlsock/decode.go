package nlsock

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"

	"golang.org/x/sys/unix"
)

// ErrMalformed reports a reply that lacks a part, or has a part of the wrong size.
var ErrMalformed = errors.New("malformed netlink message")

// Attrs yields the type, without its flags, and the value of each attribute in b.
// It stops at the first attribute whose length is invalid.
func Attrs(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for rest := b; len(rest) >= unix.NLA_HDRLEN; {
			size := int(binary.NativeEndian.Uint16(rest))
			if size < unix.NLA_HDRLEN || size > len(rest) {
				return
			}
			attr := binary.NativeEndian.Uint16(rest[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if !yield(attr, rest[unix.NLA_HDRLEN:size:size]) {
				return
			}
			rest = Skip(rest, align(size))
		}
	}
}

// Find returns the value of the first attribute of a type, or nil.
func Find(b []byte, attr uint16) []byte {
	for a, value := range Attrs(b) {
		if a == attr {
			return value
		}
	}
	return nil
}

// Skip returns what follows a header of n bytes, or nothing if b is shorter.
func Skip(b []byte, n int) []byte { return b[min(n, len(b)):] }

// String decodes a NUL-terminated string.
func String(b []byte) string {
	s, _, _ := bytes.Cut(b, []byte{0})
	return string(s)
}

// Uint8 decodes the first byte of b. Like the wider decoders, it returns 0 if
// b is too short.
func Uint8(b []byte) uint8 {
	if len(b) < 1 {
		return 0
	}
	return b[0]
}

// Uint16 decodes an integer in host byte order.
func Uint16(b []byte) uint16 {
	if len(b) < 2 {
		return 0
	}
	return binary.NativeEndian.Uint16(b)
}

// Uint32 decodes an integer in host byte order.
func Uint32(b []byte) uint32 {
	if len(b) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(b)
}

// Uint64 decodes an integer in host byte order.
func Uint64(b []byte) uint64 {
	if len(b) < 8 {
		return 0
	}
	return binary.NativeEndian.Uint64(b)
}

// BigUint16 decodes an integer in network byte order.
func BigUint16(b []byte) uint16 {
	if len(b) < 2 {
		return 0
	}
	return binary.BigEndian.Uint16(b)
}

// BigUint decodes an attribute that is one integer of 32 or 64 bits, in network byte order.
// It returns 0 for any other length, and therefore for a missing attribute.
func BigUint(b []byte) uint64 {
	switch len(b) {
	case 4:
		return uint64(binary.BigEndian.Uint32(b))
	case 8:
		return binary.BigEndian.Uint64(b)
	default:
		return 0
	}
}

type message struct {
	msgType, flags uint16
	seq            uint32
	payload        []byte
}

// cutMessage splits the first message off a datagram.
func cutMessage(b []byte) (m message, rest []byte, err error) {
	size := Uint32(b)
	if size < unix.NLMSG_HDRLEN || uint64(size) > uint64(len(b)) {
		return message{}, nil, ErrMalformed
	}
	m = message{
		msgType: Uint16(b[offType:]),
		flags:   Uint16(b[offFlags:]),
		seq:     Uint32(b[offSeq:]),
		payload: b[unix.NLMSG_HDRLEN:size:size],
	}
	if m.msgType == unix.NLMSG_ERROR && len(m.payload) < 4 {
		return message{}, nil, ErrMalformed
	}
	return m, Skip(b, align(int(size))), nil
}

// errno returns the unix.Errno in an NLMSG_ERROR or NLMSG_DONE, or nil if the message reports success.
func (m message) errno() error {
	if code := int32(Uint32(m.payload)); code < 0 {
		return unix.Errno(-code)
	}
	return nil
}
