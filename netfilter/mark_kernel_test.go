//go:build kernel

package netfilter

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A tunnel's outer packet would inherit a mark that stayed, and be masqueraded too.
func TestEveryMasqueradeClearsTheMark(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	installed(t)
	for _, f := range nft.Families(true) {
		listed := testutil.Run(t, "nft list table "+f.String()+" "+TableName)
		all := strings.Count(listed, " masquerade ")
		clearing := strings.Count(listed, "meta mark set meta mark & 0xffffbfff masquerade ")
		if all == 0 || clearing != all {
			t.Errorf("%d of %d masquerades clear bit 14:\n%s", clearing, all, listed)
		}
	}
}
