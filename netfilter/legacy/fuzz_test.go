package legacy

import (
	"bytes"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func FuzzEntriesCoverTheirTable(f *testing.F) {
	var seeds [][]byte
	for _, ip := range Families {
		entries := ip.NewChain("OURS", []Entry{ip.NewEntry("OURS", Standard(VerdictAccept), Comment("a match"))})
		var raw []byte
		for _, e := range entries {
			raw = append(raw, e.Raw...)
		}
		seeds = append(seeds, raw)
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, ip := range Families {
			entries, err := ip.decodeEntries(raw)
			var joined []byte
			for _, e := range entries {
				joined = append(joined, e.Raw...)
			}
			if err == nil && !bytes.Equal(joined, raw) {
				t.Errorf("%s: the entries hold %x", ip.Program, joined)
			}
		}
	})
}
