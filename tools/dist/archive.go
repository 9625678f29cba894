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

const chartFolder = "deploy/chart"

// shipped is what an archive of the proxy holds besides the binary: the manifests, and every page of the manual.
var shipped = []string{"LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "deploy", "docs"}

// A rewriter returns the content that an archive gets for a file of the checkout.
type rewriter func(name string, content []byte) ([]byte, error)

func unchanged(_ string, content []byte) ([]byte, error) { return content, nil }

// writeArchive writes the archive of "make dist", whose manifests name the image of the checkout.
func writeArchive(binaryPath, out string) error {
	binary, err := os.ReadFile(binaryPath)
	if err != nil {
		return err
	}
	archive, err := packShipped(unchanged, tarfile.Program(proxyName, binary))
	if err != nil {
		return err
	}
	return os.WriteFile(out, archive, 0o644)
}

// packShipped returns a .tar.gz of the entries, followed by the shipped files.
func packShipped(rewrite rewriter, entries ...tarfile.Entry) ([]byte, error) {
	repository := os.DirFS(".")
	for _, root := range shipped {
		err := fs.WalkDir(repository, root, func(name string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			entry, err := readEntry(repository, name, rewrite)
			entries = append(entries, entry)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return compress(entries...)
}

// packChart returns the chart in the layout of "helm package". That command would record the time of each file.
func packChart(rewrite rewriter) ([]byte, error) {
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	var entries []tarfile.Entry
	err = fs.WalkDir(os.DirFS("."), chartFolder, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		content, err = rewrite(name, content)
		entries = append(entries, tarfile.File(proxyName+strings.TrimPrefix(name, chartFolder), content))
		return err
	})
	if err != nil {
		return nil, err
	}
	return compress(append(entries, tarfile.File(proxyName+"/LICENSE", license))...)
}

// compress returns a .tar.gz of the entries.
func compress(entries ...tarfile.Entry) ([]byte, error) {
	archive, err := tarfile.Pack(entries...)
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	if _, err := w.Write(archive); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return compressed.Bytes(), nil
}

// readEntry reads a file as a tar entry. It keeps only the metadata that git tracks, so that every checkout gives the same archive.
func readEntry(repository fs.FS, name string, rewrite rewriter) (tarfile.Entry, error) {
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
		if err != nil {
			return tarfile.Entry{}, err
		}
		content, err = rewrite(name, content)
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
