package netfilter

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

func TestEachSourceRangeHasAKeyOfItsOwn(t *testing.T) {
	for _, addr := range []netip.Addr{netip.MustParseAddr("128.0.0.0"), netip.MustParseAddr("2001:db8::ffff")} {
		for bits := range addr.BitLen() + 1 {
			want := SourceRangeElement(Guarded, addr, netip.PrefixFrom(addr, bits))
			if got, ok := decodeSourceRange(nft.FamilyOf(addr), Guarded, want.encodeSourceRange().Key); !ok || got != want {
				t.Errorf("%s came back as %s (%v)", want.SourceRange(), got.SourceRange(), ok)
			}
		}
	}
	if got, ok := decodeSourceRange(nft.IPv4, Guarded, []byte{9, 9, 9, 9, 10, 0, 0, 1, 10, 0, 0, 6}); ok {
		t.Errorf("10.0.0.1 to 10.0.0.6 was read as %s", got.SourceRange())
	}
}
