//go:build !neighbours

package neighbours

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestMissingNamesEachFileOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "programs [new]")
	if err := os.MkdirAll(filepath.Join(dir, "calico-crds"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"calico-felix", "flanneld"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}

	got := Missing(dir, []string{"TestFelixIPTables", "TestFelixNFTables", "TestKubeRouterWithFlannel"})

	if want := []string{"calico-crds/*.yaml", "kube-router"}; !slices.Equal(got, want) {
		t.Errorf("Missing = %q, want %q", got, want)
	}
}
