package manifests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
)

// actionlint also checks the scripts of the workflows, if shellcheck is on PATH.
func TestWorkflowsPassActionlint(t *testing.T) {
	program, err := fetch.Actionlint(t.Context())
	must(t, err)
	// The test cache sees the files that this process copies, and not the files that actionlint reads.
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, ".github"), os.DirFS(root+"/.github")))
	// actionlint finds the root of a repository by this folder.
	must(t, os.Mkdir(filepath.Join(dir, ".git"), 0o755))
	lint := func() (string, error) {
		cmd := exec.CommandContext(t.Context(), program)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := lint(); err != nil {
		t.Fatalf("actionlint: %v\n%s", err, out)
	}

	release := filepath.Join(dir, ".github/workflows/release.yaml")
	write(t, release, strings.Replace(read(t, release), "github.ref_name", "github.no_such_name", 1))
	if out, err := lint(); err == nil || !strings.Contains(out, "no_such_name") {
		t.Errorf("actionlint has not found a mistake in release.yaml: %v\n%s", err, out)
	}
}
