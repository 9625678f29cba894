package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

func TestBaselineAddsThePeerReleasedOnce(t *testing.T) {
	for args, want := range map[string][]report.Contender{
		"":                                 {report.IPVS, report.NFTables},
		"--baseline=HEAD":                  {report.IPVS, report.NFTables, report.Released},
		"--baseline=HEAD --peers=none":     {report.Released},
		"--peers=released --baseline=HEAD": {report.Released},
	} {
		if got := parseOptions(strings.Fields(args)).peers; !slices.Equal(got, want) {
			t.Errorf("%q gives the peers %q, want %q", args, got, want)
		}
	}
}

func TestWithoutABaselineThePeerIsTheLatestRelease(t *testing.T) {
	got, err := parseOptions([]string{"--peers=released"}).release(t.Context())
	if err != nil || got != fetch.LatestRelease() {
		t.Errorf("got %v and %v, want %v", got, err, fetch.LatestRelease())
	}
}

func TestBaselineIsBuiltFromHistory(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	t.Chdir(t.TempDir())
	output(t, "git", "init")
	for _, pkg := range []string{"internal/app", "cmd/ipvs-proxy/app"} {
		commit := commitProgram(t, pkg)
		b := &bench{options: parseOptions([]string{"--baseline=HEAD"})}
		if err := b.buildReleased(t.Context()); err != nil {
			t.Fatal(err)
		}
		if got := output(t, b.released); got != commit {
			t.Errorf("with the variable in %s, the program's version is %q, want %s", pkg, got, commit)
		}
		if b.results.Baseline != commit[:12] {
			t.Errorf("the results name %q, want the start of %s", b.results.Baseline, commit)
		}
	}

	b := &bench{options: parseOptions([]string{"--baseline=mistyped"})}
	if err := b.buildReleased(t.Context()); err == nil || !strings.Contains(err.Error(), `"mistyped" names no commit`) {
		t.Errorf("got %v, want an error that names the revision", err)
	}
}

// commitProgram commits a cmd/ipvs-proxy that prints the variable version of pkg, and returns the commit's hash.
func commitProgram(t *testing.T, pkg string) string {
	t.Helper()
	for path, text := range map[string]string{
		"go.mod":                 "module " + gobuild.Module,
		pkg + "/app.go":          "package app; var version string; func Main() { println(version) }",
		"cmd/ipvs-proxy/main.go": `package main; import "` + gobuild.Module + "/" + pkg + `"; func main() { app.Main() }`,
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	output(t, "git", "add", ".")
	output(t, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--no-gpg-sign", "--message", pkg)
	return output(t, "git", "rev-parse", "HEAD")
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return strings.TrimSpace(string(out))
}
