package legacy

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/fuzztest"
)

func FuzzOnlyADropVerdictDrops(f *testing.F) {
	const drop, accept = 0xffffffff, 0xfffffffe
	var seeds [][]byte
	for i, size := range []uint16{112, 168} { // of struct ipt_entry and struct ip6t_entry
		for _, verdict := range []uint32{drop, accept} {
			entry := make([]byte, size+40)
			binary.NativeEndian.PutUint16(entry[families[i].targetOffsetAt:], size)
			binary.NativeEndian.PutUint32(entry[size+32:], verdict)
			if got := (table{entries: entry}).forwardDrops(families[i]); got != (verdict == drop) {
				f.Errorf("%s with the verdict %#x: drops = %t", families[i].program, verdict, got)
			}
			seeds = append(seeds, entry)
		}
	}
	fuzztest.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, entries []byte) {
		for _, family := range families {
			for at := range len(entries) + 1 {
				drops := table{entries: entries, forwardPolicy: at}.forwardDrops(family)
				if drops && !bytes.Contains(entries[at:], []byte{0xff, 0xff, 0xff, 0xff}) {
					t.Errorf("%s: a drop at %d, where there is no such verdict", family.program, at)
				}
				if alone := (table{entries: entries[at:]}).forwardDrops(family); alone != drops {
					t.Errorf("%s: the entries before %d change the policy", family.program, at)
				}
			}
		}
	})
}
