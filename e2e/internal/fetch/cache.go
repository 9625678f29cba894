// Package fetch provides the programs and kernels that the tests need, and
// downloads those that this machine lacks. It reports what it does through the
// standard logger.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// CacheDir returns the folder that keeps downloads between runs: $LAB_CACHE,
// or one in the user's cache folder. It is safe to delete.
func CacheDir() (string, error) {
	dir := os.Getenv("LAB_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w; set LAB_CACHE to a folder for downloads", err)
		}
		dir = filepath.Join(base, "ipvs-proxy-lab")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("%w; set LAB_CACHE to a folder for downloads", err)
	}
	return filepath.Abs(dir)
}

// cached returns the path of the named cache entry. If the entry is missing, cached calls fill to make it.
// An entry appears whole or not at all, so an interrupted download is never mistaken for a finished download.
func cached(name string, fill func(dir string) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	entry := filepath.Join(cache, name)
	if exists(entry) {
		return entry, nil
	}
	partial, err := os.MkdirTemp(cache, name+".partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := errors.Join(fill(partial), os.Chmod(partial, 0o755)); err != nil {
		return "", err
	}
	// The rename fails if another run has made the same entry meanwhile. That entry is just as good.
	if err := os.Rename(partial, entry); err != nil && !exists(entry) {
		return "", err
	}
	return entry, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// show runs a command with its output on standard error, as a sign of progress.
func show(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", program, strings.Join(args, " "), err)
	}
	return nil
}
