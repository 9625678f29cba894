package fetch

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestReleasedNeedsTheHistory(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	dir := t.TempDir()
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(dir))
	t.Chdir(dir)
	wantError := func(want string) {
		t.Helper()
		if _, err := Released(t.Context(), LatestRelease()); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), LatestRelease().Commit) {
			t.Errorf("got %v, want the commit and %q", err, want)
		}
	}
	wantError("must come from a git clone")
	if out, err := exec.Command("git", "init").CombinedOutput(); err != nil {
		t.Fatalf("git init: %v\n%s", err, out)
	}
	wantError("git fetch --unshallow")
}
