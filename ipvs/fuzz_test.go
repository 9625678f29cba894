package ipvs

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/fuzztest"
	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

func FuzzDecodersReturnAnAddressOrAnError(f *testing.F) {
	seeds := [][]byte{encode(Op{Verb: CreateReal, Key: web, Real: web.Addr})}
	for _, vs := range samples {
		seeds = append(seeds, encode(Op{Verb: CreateVirtual, Key: vs.Key, Settings: vs.Settings}))
	}
	fuzztest.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, payload []byte) {
		if vs, err := decodeVirtualServer(payload); (err == nil) != vs.Key.Addr.IsValid() {
			t.Errorf("virtual server %+v with error %v", vs, err)
		}
		if rs, err := decodeRealServer(payload); (err == nil) != rs.Addr.IsValid() {
			t.Errorf("real server %+v with error %v", rs, err)
		}
	})
}

func FuzzAddressesRoundTrip(f *testing.F) {
	encode := func(a address) []byte {
		var b nlsock.Batch
		putAddress(&b, unix.RTM_NEWADDR, 0, a.index, a.prefix)
		return b.Payload(0)
	}
	fuzztest.Seed(f,
		encode(address{index: 7, prefix: hostPrefix(addr("10.96.0.1"))}),
		encode(address{index: 7, prefix: hostPrefix(addr("fd00::1"))}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		a, err := decodeAddress(payload)
		if err != nil && a != (address{}) {
			t.Errorf("address %+v with error %v", a, err)
		}
		if a.family != unix.AF_INET && a.family != unix.AF_INET6 {
			return
		}
		if got, err := decodeAddress(encode(a)); err != nil || got != a {
			t.Errorf("got %+v and %v, want %+v", got, err, a)
		}
	})
}
