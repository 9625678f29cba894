// Package tarfile writes tar archives whose bytes depend only on their entries.
package tarfile

import (
	"archive/tar"
	"bytes"
	"fmt"
	"time"
)

// An Entry is a file, a folder or a link. Root owns it.
type Entry struct {
	header  tar.Header
	content []byte
}

// File is a file that anyone may read.
func File(name string, content []byte) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, content}
}

// Program is a file that anyone may run.
func Program(name string, content []byte) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, content}
}

// Folder is an empty folder.
func Folder(name string) Entry {
	return Entry{header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755}}
}

// Symlink is a symbolic link to target.
func Symlink(name, target string) Entry {
	return Entry{header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Pack returns the archive of the entries, in their order.
func Pack(entries ...Entry) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		entry.header.Size = int64(len(entry.content))
		entry.header.ModTime = time.Unix(0, 0)
		if err := w.WriteHeader(&entry.header); err != nil {
			return nil, fmt.Errorf("pack %s: %w", entry.header.Name, err)
		}
		if _, err := w.Write(entry.content); err != nil {
			return nil, fmt.Errorf("pack %s: %w", entry.header.Name, err)
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return archive.Bytes(), nil
}
