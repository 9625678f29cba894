//go:build kernel

package proxier

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestTheGuardTableKeepsNoLiftedGuardAfterAFlush(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		r := newKernelRig(t)
		defer r.stop()

		flushAndLiftGuard(r)

		if tables := testutil.Run(t, "nft list tables"); strings.Contains(tables, "ipvs-proxy-guard") {
			t.Errorf("no frontend is guarded, but the tables are:\n%s", tables)
		}
	})
}
