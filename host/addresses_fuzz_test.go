package host

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func encodeAddress(attr uint16, a assignment) []byte {
	family := byte(unix.AF_INET6)
	if a.prefix.Addr().Is4() {
		family = unix.AF_INET
	}
	var b nlsock.Batch
	b.Begin(unix.RTM_NEWADDR, 0, binary.NativeEndian.AppendUint32([]byte{family, byte(a.prefix.Bits()), 0, 0}, a.device))
	b.Addr(attr, a.prefix.Addr())
	return b.Payload(0)
}

func FuzzAddressesAreUsableAndRoundTrip(f *testing.F) {
	var seeds [][]byte
	for _, text := range []string{"192.0.2.1/24", "2001:db8::1/64", "fe80::1/64", "::ffff:192.0.2.1/128"} {
		a := assignment{device: 2, prefix: netip.MustParsePrefix(text)}
		seeds = append(seeds, encodeAddress(unix.IFA_LOCAL, a), encodeAddress(unix.IFA_ADDRESS, a))
	}
	testutil.Seed(f, seeds...)
	linkLocal := netip.MustParsePrefix("fe80::/10")
	f.Fuzz(func(t *testing.T, payload []byte) {
		a, ok := decodeAddress(payload)
		if ok != a.prefix.IsValid() || a.prefix.Addr().Is4In6() || linkLocal.Contains(a.prefix.Addr()) {
			t.Fatalf("got %+v and %t", a, ok)
		}
		if got, _ := decodeAddress(encodeAddress(unix.IFA_LOCAL, a)); got != a {
			t.Errorf("got %+v, want %+v", got, a)
		}
	})
}

func FuzzLinksRoundTrip(f *testing.F) {
	encode := func(index uint32, name string) []byte {
		header := make([]byte, unix.SizeofIfInfomsg)
		binary.NativeEndian.PutUint32(header[offsetIndex:], index)
		var b nlsock.Batch
		b.Begin(unix.RTM_NEWLINK, 0, header)
		b.Uint32(unix.IFLA_MTU, 1500)
		b.String(unix.IFLA_IFNAME, name)
		return b.Payload(0)
	}
	testutil.Seed(f, encode(1, "lo"), encode(70000, "kube-ipvs0"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		index, name := decodeLink(payload)
		if gotIndex, gotName := decodeLink(encode(index, name)); gotIndex != index || gotName != name {
			t.Errorf("got %d %q, want %d %q", gotIndex, gotName, index, name)
		}
	})
}
