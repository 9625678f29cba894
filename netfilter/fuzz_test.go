package netfilter

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// dumpedElements returns the attributes with which the kernel lists the elements.
func dumpedElements(elements ...Element) []byte {
	var b nlsock.Batch
	value := func(attr uint16, data []byte) {
		b.Nest(attr)
		b.Bytes(unix.NFTA_DATA_VALUE, data)
		b.End()
	}
	b.Begin(0, 0, nil)
	b.Nest(unix.NFTA_SET_ELEM_LIST_ELEMENTS)
	for _, element := range elements {
		raw := element.encode()
		b.Nest(unix.NFTA_LIST_ELEM)
		value(unix.NFTA_SET_ELEM_KEY, raw.Key)
		value(unix.NFTA_SET_ELEM_DATA, raw.Val)
		b.End()
	}
	b.End()
	return b.Payload(0)
}

// plainSets leaves out the sets with a layout, whose elements only a kernel can list.
func plainSets() []Set {
	return slices.DeleteFunc(declaredSets(), func(set Set) bool { return setSpecs[set].layout != nil })
}

func FuzzElementsRoundTrip(f *testing.F) {
	var seeds [][]byte
	for _, text := range []string{"192.0.2.1:80", "[2001:db8::1]:443"} {
		addr := netip.MustParseAddrPort(text)
		for _, set := range plainSets() {
			element := Element{Set: set, Key: ipvs.Key{Addr: addr, Protocol: ipvs.UDP}, Target: addr}
			seeds = append(seeds, dumpedElements(element, element))
			if got := decodeElements(nft.FamilyOf(addr.Addr()), set, seeds[len(seeds)-1]); len(got) != 2 || got[0].String() != element.String() {
				f.Errorf("got %v, want %v twice", got, element)
			}
		}
	}
	testutil.Seed(f, seeds...)
	f.Fuzz(func(t *testing.T, attrs []byte) {
		for _, ip := range nft.Families(true) {
			for _, set := range declaredSets() {
				want := decodeElements(ip, set, attrs)
				if got := decodeElements(ip, set, dumpedElements(want...)); !slices.Equal(got, want) {
					t.Errorf("%s: got %v, want %v", ip, got, want)
				}
			}
		}
	})
}
