package check

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckWarnsOfLoadedNATHelpers(t *testing.T) {
	modules := t.TempDir()
	load := func(module string) string {
		if err := os.Mkdir(filepath.Join(modules, module), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(modules, module, "initstate"), []byte("live\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		(&report{out: &out}).conntrackHelpers(modules)
		return out.String()
	}
	if got := load("nf_nat_tftp"); got != "" {
		t.Errorf("with TFTP's helper: %q, want nothing", got)
	}
	if got := load("nf_nat_ftp"); !strings.HasPrefix(got, "warn") || !strings.Contains(got, "nf_nat_ftp loaded") {
		t.Errorf("with FTP's helper: %q, want a warning that names it", got)
	}
}
