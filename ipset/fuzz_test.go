package ipset

import (
	"testing"

	"github.com/vishvananda/netlink/nl"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func FuzzValidEntriesRoundTrip(f *testing.F) {
	var seeds [][]byte // a set type, and then the entry
	for _, s := range samples {
		seeds = append(seeds, append([]byte{byte(s.set.Type)}, encode(s.set, s.entry)...))
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, input []byte) {
		kind := nlsock.Uint8(input)
		data := nlsock.Skip(input, 1)
		e, err := decodeEntry(Type(kind), data)
		s := Set{Name: "S", Type: Type(kind), IPv6: e.Addr.Is6()}
		if err != nil || s.ValidateEntry(e) != nil {
			return
		}
		if got, err := decodeEntry(s.Type, encode(s, e)); err != nil || got != e {
			t.Errorf("got %s and %v, want %s", got, err, e)
		}
	})
}

func FuzzShapesRoundTrip(f *testing.F) {
	var seeds [][]byte
	for _, s := range samples {
		seeds = append(seeds, nlsock.NetfilterAttrs(createRequest(s.set, defaultHashSize, defaultMaxElem).Payload(0)))
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, attrs []byte) {
		want := decodeHeader(attrs)
		var b nlsock.Batch
		b.Begin(0, 0, nil)
		b.String(nl.IPSET_ATTR_TYPENAME, want.typeName)
		b.Uint8(nl.IPSET_ATTR_FAMILY, want.family)
		if got := decodeHeader(b.Payload(0)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
