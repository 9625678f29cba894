package conntrack

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func FuzzDecodeReturnsAFlowOrAnError(f *testing.F) {
	zoned := udpEntry(addrPort("[fd01::9]:4000"), "[fd00::a]:53", "[fd01::5]:5353")
	zoned.zone = 7
	zoned.reply.zone = 8
	testutil.Seed(f, encode(zoned), encode(udpEntry(addrPort("10.244.0.9:4000"), "10.96.0.10:53", "10.244.0.5:5353")))
	f.Fuzz(func(t *testing.T, payload []byte) {
		e, err := decodeEntry(payload)
		if flow := e.flow(); (err == nil) != (flow.Destination.IsValid() && flow.Backend.IsValid()) {
			t.Errorf("flow %+v with error %v", flow, err)
		}
	})
}
