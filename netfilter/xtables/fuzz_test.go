package xtables

import (
	"bytes"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func FuzzEntriesCoverTheirTable(f *testing.F) {
	var seeds [][]byte
	for _, family := range families {
		entries := append(family.acceptChain(), family.newEntry(Forward, nil, standard(verdictDrop)))
		var raw []byte
		for _, e := range entries {
			raw = append(raw, e.raw...)
		}
		if decoded, err := family.decodeEntries(raw); err != nil || len(decoded) != len(entries) || !decoded[1].hasVerdict(verdictAccept) {
			f.Errorf("%s: our chain is decoded as %+v, %v", family.program, decoded, err)
		}
		seeds = append(seeds, raw)
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, family := range families {
			entries, err := family.decodeEntries(raw)
			var joined []byte
			for _, e := range entries {
				joined = append(joined, e.raw...)
			}
			if err == nil && !bytes.Equal(joined, raw) {
				t.Errorf("%s: the entries hold %x", family.program, joined)
			}
			found := filter{table{family: family, raw: raw}, entries}
			if found.nameChains() != nil {
				continue
			}
			drops := found.describe().Drops() || !found.forwardsReplies()
			if drops && !bytes.Contains(raw, []byte{0xff, 0xff, 0xff, 0xff}) && !bytes.Contains(raw, []byte("REJECT")) {
				t.Errorf("%s: a drop, where there is no such verdict", family.program)
			}
		}
	})
}
