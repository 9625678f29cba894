package hostfirewall

import (
	"bytes"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

func FuzzADropHasAVerdictBehindIt(f *testing.F) {
	var seeds [][]byte
	for _, ip := range legacy.Families {
		entries := append(legacyAcceptChain(ip), ip.NewEntry(Forward, legacy.Standard(legacy.VerdictDrop)))
		var raw []byte
		for _, e := range entries {
			raw = append(raw, e.Raw...)
		}
		if decoded, err := ip.Decode(raw); err != nil || len(decoded.Entries) != len(entries) || !decoded.Entries[1].HasVerdict(legacy.VerdictAccept) {
			f.Errorf("%s: our chain is decoded as %+v, %v", ip.Program, decoded, err)
		}
		seeds = append(seeds, raw)
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, ip := range legacy.Families {
			decoded, err := ip.Decode(raw)
			if err != nil {
				continue
			}
			found := legacyFilter{decoded}
			drops := found.describe().Drops() || !found.forwardsReplies()
			if drops && !bytes.Contains(raw, []byte{0xff, 0xff, 0xff, 0xff}) && !bytes.Contains(raw, []byte("REJECT")) {
				t.Errorf("%s: a drop, where there is no such verdict", ip.Program)
			}
		}
	})
}
