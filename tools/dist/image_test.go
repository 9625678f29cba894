package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

const imageName = "localhost/ipvs-proxy:dev"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

// elfFile writes a file that is only an ELF header.
func elfFile(t *testing.T, machine elf.Machine) string {
	header := elf.Header64{Machine: uint16(machine), Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], append([]byte(elf.ELFMAG), byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)))
	content, err := binary.Append(nil, binary.LittleEndian, header)
	must(t, err)
	path := filepath.Join(t.TempDir(), "program")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// list describes what an archive holds besides folders.
func list(t *testing.T, archive io.Reader) (lines []string) {
	for r := tar.NewReader(archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return lines
		}
		must(t, err)
		if h.ModTime.Unix() != 0 {
			t.Errorf("%s is dated %v, so no later build gives the same bytes", h.Name, h.ModTime)
		}
		if h.Typeflag != tar.TypeDir {
			lines = append(lines, strings.TrimSpace(h.FileInfo().Mode().String()+" "+h.Name+" "+h.Linkname))
		}
	}
}

func TestImage(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		out := filepath.Join(t.TempDir(), "image.tar")
		build := func() []byte {
			must(t, writeImage(out, imageName, "v1", maxImageSize, elfFile(t, machine)))
			return read(t, out)
		}
		first := build()
		second := build()
		if !bytes.Equal(first, second) {
			t.Errorf("%s: two builds differ", arch)
		}
		image, err := tarball.ImageFromPath(out, nil)
		must(t, err)
		config, err := image.ConfigFile()
		must(t, err)
		files := mutate.Extract(image)
		got := append(list(t, files), config.Architecture, strings.Join(config.Config.Env, " "), strings.Join(config.Config.Entrypoint, " "))
		must(t, files.Close())
		want := []string{
			"-rwxr-xr-x usr/local/bin/ipvs-proxy", "Lrwxrwxrwx usr/local/bin/kube-proxy ipvs-proxy",
			"Lrwxrwxrwx go-runner usr/local/bin/ipvs-proxy", "-rw-r--r-- etc/ssl/cert.pem",
			arch, "PATH=/usr/local/bin", "/usr/local/bin/ipvs-proxy",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", arch, diff)
		}
	}
}

// openArchive returns the index.json of an OCI archive.
func openArchive(t *testing.T, path string) v1.ImageIndex {
	dir := t.TempDir()
	must(t, exec.Command("tar", "-xf", path, "-C", dir).Run())
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	return index
}

func entriesOf(t *testing.T, index v1.ImageIndex) []v1.Descriptor {
	manifest, err := index.IndexManifest()
	must(t, err)
	return manifest.Manifests
}

func TestImageOfBothArchitectures(t *testing.T) {
	write := func(binaries ...string) string {
		out := filepath.Join(t.TempDir(), "image.tar")
		must(t, writeImage(out, imageName, "v1", maxImageSize, binaries...))
		return out
	}
	amd64 := elfFile(t, elf.EM_X86_64)
	arm64 := elfFile(t, elf.EM_AARCH64)
	both := write(amd64, arm64)
	if !bytes.Equal(read(t, both), read(t, write(arm64, amd64))) {
		t.Error("the order of the binaries changes the archive")
	}

	top := openArchive(t, both)
	named := entriesOf(t, top)
	if len(named) != 1 || named[0].Annotations["io.containerd.image.name"] != imageName {
		t.Fatalf("index.json lists %+v, want only %s", named, imageName)
	}
	index, err := top.ImageIndex(named[0].Digest)
	must(t, err)
	must(t, validate.Index(index))
	got := map[string]v1.Hash{}
	for _, image := range entriesOf(t, index) {
		got[image.Platform.String()] = image.Digest
	}
	want := map[string]v1.Hash{
		"linux/amd64": entriesOf(t, openArchive(t, write(amd64)))[0].Digest,
		"linux/arm64": entriesOf(t, openArchive(t, write(arm64)))[0].Digest,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-alone +together):\n%s", diff)
	}
}

func TestPublicRoots(t *testing.T) {
	var names []string
	for block, rest := pem.Decode(publicRoots()); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		must(t, err)
		names = append(names, cert.Subject.CommonName)
	}
	for _, want := range []string{"ISRG Root X1", "Amazon Root CA 1", "GTS Root R1"} {
		if !slices.Contains(names, want) {
			t.Errorf("%s is not among %q", want, names)
		}
	}
}

func TestImageIsRefused(t *testing.T) {
	good := elfFile(t, elf.EM_X86_64)
	for _, c := range []struct {
		binary, name string
		limit        int64
		want         string
	}{
		{good, imageName, 100, "above the limit"},
		{good, "ipvs-proxy:dev", maxImageSize, "lacks a registry or a tag"},
		{good, "team/ipvs-proxy:dev", maxImageSize, "lacks a registry or a tag"},
		{good, "localhost:5000/ipvs-proxy", maxImageSize, "lacks a registry or a tag"},
		{good, "localhost/IPVS proxy:dev", maxImageSize, "want one like"},
		{"main.go", imageName, maxImageSize, "not a Linux program"},
		{elfFile(t, elf.EM_RISCV), imageName, maxImageSize, "want amd64 or arm64"},
		{elfFile(t, elf.EM_AARCH64), imageName, maxImageSize, "a second program for arm64"},
	} {
		out := filepath.Join(t.TempDir(), "image.tar")
		if err := writeImage(out, c.name, "v1", c.limit, elfFile(t, elf.EM_AARCH64), c.binary); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
		if _, err := os.Stat(out); err == nil {
			t.Errorf("%+v: an archive was written", c)
		}
	}
}
