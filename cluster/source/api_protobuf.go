package source

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// eachField visits the length-delimited fields of a protobuf message, without copying them.
func eachField(message []byte, visit func(protowire.Number, []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			data, _ := protowire.ConsumeBytes(message[tagSize:])
			if err := visit(number, data); err != nil {
				return err
			}
		}
		message = message[size:]
	}
	return nil
}

// fieldReader reads protobuf messages from a stream, one field at a time. It accepts only length-delimited fields.
// A list and its envelope have no others.
type fieldReader struct {
	in     *bufio.Reader
	offset int64 // how many bytes have been read
	buffer bytes.Buffer
}

// untilEOF is the size of a message that fills the rest of the stream.
const untilEOF = -1

var errMalformedField = errors.New("malformed protobuf field")

// each visits the fields of the message in the next size bytes. visit must read the field, by calling content or each.
func (r *fieldReader) each(size int64, visit func(number protowire.Number, size int64) error) error {
	end := r.offset + size
	if size == untilEOF {
		end = math.MaxInt64
	}
	for r.offset < end {
		tag, err := binary.ReadUvarint(r)
		if size == untilEOF && errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		length, err := binary.ReadUvarint(r)
		if err != nil {
			return err
		}
		number, kind := protowire.DecodeTag(tag)
		if number < protowire.MinValidNumber || kind != protowire.BytesType || r.offset > end || length > uint64(end-r.offset) {
			return errMalformedField
		}
		if err := visit(number, int64(length)); err != nil {
			return err
		}
	}
	return nil
}

// content returns the next size bytes. They are valid until the next call.
func (r *fieldReader) content(size int64) ([]byte, error) {
	r.buffer.Reset()
	r.offset += size
	_, err := io.CopyN(&r.buffer, r.in, size)
	return r.buffer.Bytes(), err
}

// ReadByte is for binary.ReadUvarint.
func (r *fieldReader) ReadByte() (byte, error) {
	r.offset++
	return r.in.ReadByte()
}
