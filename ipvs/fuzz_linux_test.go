package ipvs

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func FuzzDecodersReturnAnAddressOrAnError(f *testing.F) {
	seeds := [][]byte{encode(Op{Verb: CreateReal, Key: web, Real: web.Addr})}
	for _, vs := range samples {
		seeds = append(seeds, encode(Op{Verb: CreateVirtual, Key: vs.Key, Settings: vs.Settings}))
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, payload []byte) {
		if vs, err := decodeVirtualServer(payload); (err == nil) != vs.Key.Addr.IsValid() {
			t.Errorf("virtual server %+v with error %v", vs, err)
		}
		if rs, err := decodeRealServer(payload); (err == nil) != rs.Addr.IsValid() {
			t.Errorf("real server %+v with error %v", rs, err)
		}
	})
}
