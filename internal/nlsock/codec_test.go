package nlsock

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAttributesReadBack(t *testing.T) {
	var b Batch
	b.Begin(1, 0, []byte{9}) // padded to four bytes
	b.Uint8(1, 0xab)
	b.Nest(2)
	b.String(1, "odd")
	b.Nest(2)
	b.Addr(1|unix.NLA_F_NET_BYTEORDER, netip.MustParseAddr("10.1.2.3"))
	b.End()
	b.BigUint16(3, 0x0102)
	b.End()
	b.Uint32(3, 1<<31)

	attrs := Skip(b.Payload(0), 4)
	nested := Find(attrs, 2)
	if got := Uint8(Find(attrs, 1)); got != 0xab {
		t.Errorf("byte = %#x", got)
	}
	if got := String(Find(nested, 1)); got != "odd" {
		t.Errorf("string = %q", got)
	}
	if got := Find(Find(nested, 2), 1); !bytes.Equal(got, []byte{10, 1, 2, 3}) {
		t.Errorf("address = %v", got)
	}
	if got := Find(nested, 3); !bytes.Equal(got, []byte{1, 2}) {
		t.Errorf("big-endian integer = %v", got)
	}
	if got := Uint32(Find(attrs, 3)); got != 1<<31 {
		t.Errorf("integer after the nest = %#x", got)
	}
}

func TestRetryRepeatsOnlyInterruptedDumps(t *testing.T) {
	for result, want := range map[error]int{nil: 1, unix.EPERM: 1, errInterrupted: maxDumpAttempts} {
		calls := 0
		err := Retry(func() error { calls++; return result })
		if calls != want || !errors.Is(err, result) {
			t.Errorf("dump returning %v: %d calls and %v, want %d calls", result, calls, err, want)
		}
	}
}

func TestSignalsDoNotFailACall(t *testing.T) {
	results := []error{unix.EINTR, unix.EINTR, nil}
	err := uninterrupted(func() (err error) {
		err = results[0]
		results = results[1:]
		return err
	})
	if err != nil || len(results) != 0 {
		t.Errorf("got %v with %d calls to go", err, len(results))
	}
}

func TestBigUintDecodesOnly32And64Bits(t *testing.T) {
	raw := []byte{1, 2, 3, 4, 5, 6, 7, 8, 9}
	for length, want := range map[int]uint64{0: 0, 2: 0, 4: 0x01020304, 5: 0, 8: 0x0102030405060708, 9: 0} {
		if got := BigUint(raw[:length]); got != want {
			t.Errorf("%d bytes = %#x, want %#x", length, got, want)
		}
	}
}
