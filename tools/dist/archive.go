package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/tools/tarfile"
)

// shipped is what a release archive holds besides the binary.
var shipped = []string{"LICENSE", "README.md", "deploy"}

func writeArchive(binaryPath, out string) error {
	binary, err := os.ReadFile(binaryPath)
	if err != nil {
		return err
	}
	entries := []tarfile.Entry{tarfile.Program("ipvs-proxy", binary)}
	repository := os.DirFS(".")
	for _, root := range shipped {
		err := fs.WalkDir(repository, root, func(name string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			entry, err := readEntry(repository, name)
			entries = append(entries, entry)
			return err
		})
		if err != nil {
			return err
		}
	}
	archive, err := tarfile.Pack(entries...)
	if err != nil {
		return err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	if _, err := w.Write(archive); err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	return os.WriteFile(out, compressed.Bytes(), 0o644)
}

// readEntry reads a file as a tar entry. It keeps only the metadata that git tracks, so that every checkout gives the same archive.
func readEntry(repository fs.FS, name string) (tarfile.Entry, error) {
	info, err := fs.Lstat(repository, name)
	if err != nil {
		return tarfile.Entry{}, err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		return tarfile.Folder(name), nil
	case fs.ModeSymlink:
		target, err := fs.ReadLink(repository, name)
		if err == nil && (path.IsAbs(target) || !isShipped(path.Join(path.Dir(name), target))) {
			err = fmt.Errorf("%s links to %s, which is not in the archive", name, target)
		}
		return tarfile.Symlink(name, target), err
	case 0:
		content, err := fs.ReadFile(repository, name)
		if info.Mode()&0o100 != 0 {
			return tarfile.Program(name, content), err
		}
		return tarfile.File(name, content), err
	default:
		return tarfile.Entry{}, fmt.Errorf("%s is neither a file, a folder nor a link", name)
	}
}

func isShipped(name string) bool {
	root, _, _ := strings.Cut(name, "/")
	_, err := os.Stat(name)
	return err == nil && slices.Contains(shipped, root)
}
