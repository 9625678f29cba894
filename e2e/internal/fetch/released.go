package fetch

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// A Release is a version of ipvs-proxy that operators upgrade from, and go back to.
type Release struct{ Version, Commit string }

// Releases lists the releases, oldest first.
var Releases = []Release{
	{"0.1.0", "44a96288b1080b78451bad04de2291c1934a7bea"},
	{"0.2.0", "b1e70cbacd4ee1446c73a80cee035eda528cf221"},
}

// LatestRelease returns the last of Releases.
func LatestRelease() Release { return Releases[len(Releases)-1] }

// ReleaseAt returns a Release that stands for any git revision, such as HEAD~3. Its Version is the short hash.
// Its Commit is the full hash, so that a branch that has moved never finds an old build in the cache.
func ReleaseAt(ctx context.Context, revision string) (Release, error) {
	out, err := exec.CommandContext(ctx, "git", "rev-parse", "--verify", "--end-of-options", revision+"^{commit}").Output()
	if err != nil {
		return Release{}, fmt.Errorf("%q names no commit of this git clone: %w; if the clone is shallow, run: git fetch --unshallow", revision, err)
	}
	commit := strings.TrimSpace(string(out))
	return Release{Version: commit[:12], Commit: commit}, nil
}

// Released returns the path of a released ipvs-proxy, which it builds from
// the history of the repository that holds the current folder. The program gives its commit as its version.
func Released(ctx context.Context, release Release) (string, error) {
	dir, err := cached("ipvs-proxy-"+release.Commit, func(dir string) error {
		log.Printf("compiling ipvs-proxy %s", release.Version)
		source := filepath.Join(dir, "source")
		defer os.RemoveAll(source)
		if err := exportCommit(ctx, release.Commit, source); err != nil {
			return err
		}
		// The package of the variable version depends on the commit. The linker ignores names that do not exist.
		ldflags := fmt.Sprintf("-ldflags=-s -w -X main.version=%[1]s -X %[2]s/internal/app.version=%[1]s -X %[2]s/cmd/ipvs-proxy/app.version=%[1]s",
			release.Commit, gobuild.Module)
		return show(ctx, source, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false",
			ldflags, "-o", filepath.Join(dir, "ipvs-proxy"), "./cmd/ipvs-proxy")
	})
	if err != nil {
		return "", fmt.Errorf("build ipvs-proxy %s: %w", release.Version, err)
	}
	return filepath.Join(dir, "ipvs-proxy"), nil
}

// exportCommit writes a commit's files into a new folder.
func exportCommit(ctx context.Context, commit, dir string) error {
	// Run git archive in the repository's root. In a subfolder, it would export only that subfolder.
	root, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel").CombinedOutput()
	if err != nil {
		return fmt.Errorf("the commit %s must come from a git clone: %w: %s", commit, err, strings.TrimSpace(string(root)))
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	archive := filepath.Join(dir, "source.tar")
	if err := show(ctx, strings.TrimSpace(string(root)), "git", "archive", "--output", archive, commit); err != nil {
		return fmt.Errorf("%w; if this clone lacks the commit, run: git fetch --unshallow", err)
	}
	return show(ctx, dir, "tar", "--extract", "--file", archive)
}
