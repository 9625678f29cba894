package main

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// enterRepository moves to a small stand-in for the repository.
func enterRepository(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.CopyFS(".", fstest.MapFS{
		"LICENSE":                           {},
		"README.md":                         {},
		"CHANGELOG.md":                      {},
		"CONTRIBUTING.md":                   {},
		"SECURITY.md":                       {},
		"docs/runbooks.md":                  {},
		"go.mod":                            {},
		"deploy/alerts.yaml":                {Data: []byte("groups: []")},
		"deploy/chart/.helmignore":          {},
		"deploy/chart/alerts.yaml":          {Data: []byte("../alerts.yaml"), Mode: fs.ModeSymlink},
		"deploy/render":                     {Mode: 0o755},
		"deploy/systemd/ipvs-proxy.service": {},
	}))
}

func TestArchive(t *testing.T) {
	enterRepository(t)
	build := func() []byte {
		must(t, writeArchive(elfFile(t, elf.EM_X86_64), "release.tar.gz"))
		return read(t, "release.tar.gz")
	}
	first := build()
	archive, err := gzip.NewReader(bytes.NewReader(first))
	must(t, err)
	want := []string{
		"-rwxr-xr-x ipvs-proxy", "-rw-r--r-- LICENSE", "-rw-r--r-- README.md",
		"-rw-r--r-- CHANGELOG.md", "-rw-r--r-- CONTRIBUTING.md", "-rw-r--r-- SECURITY.md",
		"-rw-r--r-- deploy/alerts.yaml", "-rw-r--r-- deploy/chart/.helmignore", "Lrwxrwxrwx deploy/chart/alerts.yaml ../alerts.yaml",
		"-rwxr-xr-x deploy/render", "-rw-r--r-- deploy/systemd/ipvs-proxy.service", "-rw-r--r-- docs/runbooks.md",
	}
	if diff := cmp.Diff(want, list(t, archive)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	for name, mode := range map[string]fs.FileMode{"deploy/alerts.yaml": 0o600, "deploy/chart": 0o700, "deploy/render": 0o700} {
		must(t, os.Chmod(name, mode))
		must(t, os.Chtimes(name, time.Time{}, time.Unix(1, 0)))
	}
	if !bytes.Equal(first, build()) {
		t.Error("a checkout of another day and umask gives another archive")
	}
}

func TestArchiveIsRefused(t *testing.T) {
	link := func(target string) func() error { return func() error { return os.Symlink(target, "deploy/link") } }
	for want, spoil := range map[string]func() error{
		"deploy/link links to ../go.mod,":    link("../go.mod"),
		"deploy/link links to /alerts.yaml,": link("/alerts.yaml"),
		"deploy/link links to gone.yaml,":    link("gone.yaml"),
		"deploy/pipe is neither":             func() error { return syscall.Mkfifo("deploy/pipe", 0o600) },
		"deploy: no such file":               func() error { return os.RemoveAll("deploy") },
	} {
		enterRepository(t)
		must(t, spoil())
		out := filepath.Join(t.TempDir(), "release.tar.gz")
		if err := writeArchive(elfFile(t, elf.EM_X86_64), out); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := os.Stat(out); err == nil {
			t.Errorf("%s: an archive was written", want)
		}
	}
}
