package dump

import (
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

func TestStatus(t *testing.T) {
	proxy, in := serve(t)
	wantPrinted(t, beside(t, in, "--status"), `node1 +v1 +true +true +4 +8 +10\nIn default/web, .* ejected 1 .*\nIn default/web, a write to the kernel failed .*: no buffer space. The proxy is still retrying`)
	got, _ := printed(t.Context(), beside(t, in, "--status -o json"))
	checkGolden(t, "status-json", got)

	proxy.err = proxier.ErrNoView
	wantPrinted(t, beside(t, in, "--status"), `node1 +v1 +false +true +- +- +-\n.* has not synced yet`)
	wantPrinted(t, beside(t, in, "--status -o json"), `"ejections": \[\],\s+"failedWrites": \[\]`)

	in.SocketDir = t.TempDir()
	if _, err := printed(t.Context(), beside(t, in, "--status")); err == nil || !strings.Contains(err.Error(), "needs a running proxy") {
		t.Errorf("with no proxy: %v", err)
	}
}
