//go:build kernel

package legacy

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// inBoth runs a line for each family, with its program in place of %.
func inBoth(t *testing.T, line string) string {
	t.Helper()
	return testutil.Run(t, strings.ReplaceAll(line, "%", IPv4.Program)+"\n"+strings.ReplaceAll(line, "%", IPv6.Program))
}

func TestInspectReturnsWhatItCanRead(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	t.Setenv("XTABLES_LOCKFILE", filepath.Join(t.TempDir(), "xtables.lock"))
	inBoth(t, "% -t nat -N NEIGHBOUR; % -P INPUT ACCEPT")
	for broken := range Families {
		level := Families[broken].level
		Families[broken].level = unix.SOL_UDP // which has no such option
		states, err := Inspect()
		Families[broken].level = level
		if err == nil || !strings.Contains(err.Error(), "table nat of "+Families[broken].Program) {
			t.Errorf("Inspect() fails with %v, want the table's name", err)
		}
		if !slices.ContainsFunc(states, func(s State) bool { return s.Program == Families[1-broken].Program && s.Mentions("NEIGHBOUR") }) {
			t.Errorf("the tables of %s hide those of the other family", Families[broken].Program)
		}
	}
}
