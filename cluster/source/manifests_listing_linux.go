package source

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// dataLink is the symlink to the current generation of a mounted ConfigMap. The kubelet swaps this link first,
// and then adds and removes the links of the single files (AtomicWriter in Kubernetes'
// pkg/volume/util/atomic_writer.go).
const dataLink = "..data"

// listing names the manifests of a folder at one moment.
type listing struct {
	folder     fs.FileInfo
	generation string // the target of dataLink, or "" if the folder has no such link
	// targets maps each file's path in the folder to its path without symlinks.
	targets map[string]string
}

// isManifest reports whether entry is a YAML or JSON file to read. It excludes hidden files, such as a
// ConfigMap's own folders, and the temporary files of editors.
func isManifest(entry fs.DirEntry) bool {
	name := entry.Name()
	return !entry.IsDir() && !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "#") &&
		slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

func listManifests(dir string) (listing, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return listing{}, err
	}
	l := listing{targets: map[string]string{}}
	if l.folder, err = os.Stat(resolved); err != nil {
		return listing{}, err
	}
	l.generation, _ = filepath.EvalSymlinks(filepath.Join(resolved, dataLink))
	if l.generation != "" {
		if err := l.add(dir, l.generation); err != nil {
			return l, err
		}
	}
	return l, l.add(dir, resolved)
}

// add records each manifest in the folder named from, under the path that the manifest has in dir. It skips a
// ConfigMap's symlinks into dataLink, because listManifests has already added those files from l.generation.
func (l listing) add(dir, from string) error {
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if !isManifest(entry) {
			continue
		}
		target := filepath.Join(from, entry.Name())
		if entry.Type() == fs.ModeSymlink {
			if link, _ := os.Readlink(target); l.generation != "" && link == filepath.Join(dataLink, entry.Name()) {
				continue
			}
			resolved, _ := filepath.EvalSymlinks(target) // reading the file reports a dangling link
			target = cmp.Or(resolved, target)
		}
		l.targets[filepath.Join(dir, entry.Name())] = target
	}
	return err
}

// swapped reports whether the folder, or a symlink in the folder, was replaced between the listings l and now.
// If so, the files that were read in between may belong to two generations.
func (l listing) swapped(now listing) bool {
	if l.folder == nil || now.folder == nil {
		return false
	}
	for path, target := range l.targets {
		if cmp.Or(now.targets[path], target) != target {
			return true
		}
	}
	return !os.SameFile(l.folder, now.folder) || l.generation != now.generation
}
