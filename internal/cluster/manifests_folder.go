package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

const maxManifestBytes = 64 << 20

// folder remembers the last good content of each file in a folder.
type folder struct {
	dir, nodeName string
	log           *zap.Logger
	convert       converter
	files         map[string]*manifestFile // by path
	// duplicates has the warnings of the last merge, so that each is logged once.
	duplicates map[duplicate]bool
}

type manifestFile struct {
	good *manifest // nil until the file has parsed once
	// sum and readErr identify the last outcome, so that it is handled once.
	sum     [sha256.Size]byte
	readErr string
}

// isManifest leaves out hidden files, which include a ConfigMap's own folders,
// and what editors put beside a file.
func isManifest(name string) bool {
	return !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, "#") &&
		slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// scan reads the folder, and reports whether any good content came or went.
func (f *folder) scan() (changed bool, err error) {
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return false, err
	}
	files := make(map[string]*manifestFile, len(entries))
	for _, entry := range entries {
		if entry.IsDir() || !isManifest(entry.Name()) {
			continue
		}
		path := filepath.Join(f.dir, entry.Name())
		file := f.files[path]
		if file == nil {
			file = &manifestFile{}
		}
		changed = f.refresh(path, file) || changed
		files[path] = file
	}
	for path := range f.files {
		changed = changed || files[path] == nil
	}
	f.files = files
	return changed, nil
}

// refresh reports whether the file has new good content.
func (f *folder) refresh(path string, file *manifestFile) bool {
	data, err := loadRegular(path)
	if err != nil {
		if err.Error() != file.readErr {
			f.reportBroken(path, file, err)
		}
		*file = manifestFile{good: file.good, readErr: err.Error()}
		return false
	}
	sum := sha256.Sum256(data)
	if sum == file.sum {
		return false
	}
	*file = manifestFile{good: file.good, sum: sum}
	content, err := decodeManifest(data, &f.convert)
	if len(data) == 0 && file.good != nil {
		// A shell's ">" empties the file long before the program writes to it.
		err = errors.New("the file is empty; remove it to delete its objects")
	}
	if err != nil {
		f.reportBroken(path, file, err)
		return false
	}
	for _, warning := range content.warnings {
		f.log.Warn("Part of a manifest is ignored", zap.String("file", path), zap.Error(warning))
	}
	for _, b := range content.broken {
		f.log.Error("Cannot use an object; its last good version, if any, stays in force",
			zap.String("file", path), zap.String("kind", b.kind), zap.Stringer("name", b.name), zap.Error(b.err))
	}
	if file.good != nil {
		content.inherit(file.good)
	}
	file.good = content
	return true
}

// loadRegular refuses pipes and devices, on which a read could block for ever.
func loadRegular(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	}
	return yamlfile.Load(path, maxManifestBytes)
}

func (f *folder) reportBroken(path string, file *manifestFile, err error) {
	message := "Cannot use a manifest; its last good content stays in force"
	if file.good == nil {
		message = "Cannot use a manifest; fix or remove it"
	}
	f.log.Error(message, zap.String("file", path), zap.Error(err))
}

// neverParsed lists the files that have no good content.
func (f *folder) neverParsed() []string {
	var paths []string
	for path, file := range f.files {
		if file.good == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// publish makes the store hold what the files hold.
func (f *folder) publish(store *Store) {
	reported := f.duplicates
	f.duplicates = map[duplicate]bool{}
	allServices := merge(f, kindService, func(m *manifest) []declared[Service] { return m.services })
	allSlices := merge(f, kindSlice, func(m *manifest) []declared[Slice] { return m.slices })
	nodes := merge(f, kindNode, func(m *manifest) []declared[Node] { return m.nodes })
	for d := range f.duplicates {
		if !reported[d] {
			f.log.Warn("An object is declared twice; the later one is used", zap.String("kind", d.kind),
				zap.Stringer("name", d.name), zap.Stringer("used", d.used), zap.Stringer("ignored", d.ignored))
		}
	}

	self, peers := &Node{}, map[netip.Addr]struct{}{}
	for name, node := range nodes {
		if name.Name == f.nodeName {
			self = node
			continue
		}
		for _, addr := range node.Addrs {
			peers[addr] = struct{}{}
		}
	}
	// Peers go first, so that no Service is planned without the node whose address it claims.
	if last := store.Peers(); !last.Known || !maps.Equal(last.Addrs, peers) {
		store.SetPeers(Peers{Known: true, Addrs: peers})
	}
	storeNode(store, self, f.log)
	store.replaceAll(allServices, allSlices)
}

type place struct {
	path string
	line int
}

func (p place) String() string { return fmt.Sprintf("%s:%d", p.path, p.line) }

type duplicate struct {
	kind          string
	name          Name
	used, ignored place
}

// merge gathers one kind of object. Of two with one name the later wins, by
// file name and then by line, as with kubectl apply.
func merge[V any](f *folder, kind string, pick func(*manifest) []declared[V]) map[Name]*V {
	values, places := map[Name]*V{}, map[Name]place{}
	for _, path := range slices.Sorted(maps.Keys(f.files)) {
		content := f.files[path].good
		if content == nil {
			continue
		}
		for _, entry := range pick(content) {
			here := place{path: path, line: entry.line}
			if earlier, ok := places[entry.name]; ok {
				f.duplicates[duplicate{kind: kind, name: entry.name, used: here, ignored: earlier}] = true
			}
			values[entry.name], places[entry.name] = entry.value, here
		}
	}
	return values
}
