package source

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

// gracePeriod is the least time for which an object must be missing from the files before it is deleted. It is also
// how long a file that may still get more pieces must stay unchanged before it is used.
const gracePeriod = 3 * time.Second

var errSwapped = errors.New("the folder was swapped during the scan")

// folder remembers the last good content of each file in a folder, and the last
// good version of each object.
type folder struct {
	dir, nodeName string
	log           *zap.Logger
	convert       converter
	files         map[string]*manifestFile // by path
	changed       time.Time                // when a file was last added, changed or removed
	objects       objectSet
	merges        int64
	started       bool // the folder's objects have been written to the store at least once

	// These fields record the faults that have been logged, so that a lasting fault is logged only once.
	unreadable bool
	waitingFor []string
	writers    sets.Set[string]
	duplicates sets.Set[duplicate]
}

func newFolder(cfg ManifestsConfig) *folder {
	return &folder{dir: cfg.Dir, nodeName: cfg.NodeName, log: cfg.Log, convert: converter{ignore: cfg.Ignore}, objects: objectSet{}}
}

// sync scans the folder and updates the store. It returns true if the caller should scan again soon even
// without a file event, for example to see the end of a grace period.
func (f *folder) sync(store *cluster.Store, now time.Time) (again bool) {
	changed, err := f.scan(now)
	if errors.Is(err, errSwapped) {
		return true
	}
	if err != nil {
		if !f.unreadable {
			f.log.Error("Cannot read the manifests folder; the proxy keeps using its last content", zap.Error(err))
		}
		f.unreadable = true
		return true
	}
	if f.unreadable {
		// The folder was probably re-created, and may still be being filled. Start the grace periods again.
		f.unreadable = false
		f.changed = now
		for _, o := range f.objects {
			o.expires = time.Time{}
		}
	}
	f.reportWriters(now)

	writing := len(f.paths(isUnfinished)) > 0
	if !f.started {
		// A sync without one of the files would remove its Services from the kernel.
		broken := f.paths(func(file *manifestFile) bool { return file.state == fileBroken && file.good == nil })
		if len(broken) > 0 && !slices.Equal(broken, f.waitingFor) {
			f.log.Warn("The first sync waits until these manifests are fixed or removed", zap.Strings("files", broken))
		}
		f.waitingFor = broken
		if len(f.paths(func(file *manifestFile) bool { return file.good == nil })) > 0 {
			return writing
		}
	}
	if missing, _ := f.objects.pending(); changed || missing || !f.started {
		f.merge(now, writing)
		f.publish(store)
		f.started = true
	}
	_, expiring := f.objects.pending()
	return writing || expiring
}

func isUnfinished(file *manifestFile) bool {
	return file.state == fileOpen || file.state == fileDeferred
}

// paths returns the sorted paths of the files for which match is true.
func (f *folder) paths(match func(*manifestFile) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.files)), func(path string) bool { return !match(f.files[path]) })
}

// scan reads the folder, and reports whether a file was added, changed or removed. After an error, f keeps the
// files of the previous scan.
func (f *folder) scan(now time.Time) (changed bool, err error) {
	before, listErr := listManifests(f.dir)
	files := make(map[string]*manifestFile, len(before.targets))
	for path, target := range before.targets {
		files[path] = f.refresh(cmp.Or(f.files[path], &manifestFile{}), target, now)
	}
	after, err := listManifests(f.dir)
	switch {
	case before.swapped(after):
		return false, errSwapped
	case listErr != nil || err != nil:
		return false, cmp.Or(listErr, err)
	}
	maps.DeleteFunc(files, func(path string, _ *manifestFile) bool { return after.targets[path] == "" })

	for path := range f.files {
		if files[path] == nil {
			changed = true
			f.changed = now
		}
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if file := files[path]; file != f.files[path] {
			changed = true
			if file.changed.After(f.changed) {
				f.changed = file.changed
			}
			file.report(f.log.With(zap.String("file", path)))
		}
	}
	f.files = files
	return changed, nil
}

func (m *manifestFile) report(log *zap.Logger) {
	switch {
	case m.state == fileBroken && m.good == nil:
		log.Error("Cannot use a manifest; fix or remove it", zap.Error(m.fault))
	case m.state == fileBroken:
		log.Error("Cannot use a manifest; the proxy keeps using its last good content", zap.Error(m.fault))
	case m.state == fileUsed:
		m.good.warnings.log(log, func(warning *yamlfile.Error) { log.Warn("Part of a manifest is ignored", zap.Error(warning)) })
		m.good.broken.log(log, func(b brokenObject) {
			log.Error("Cannot use an object; the proxy keeps using its last good version, if there is one",
				zap.String("kind", b.kind), zap.Stringer("name", b.name), zap.Error(b.err))
		})
	}
}

// reportWriters logs each file that has been open for writing for gracePeriod or longer, once.
func (f *folder) reportWriters(now time.Time) {
	reported := f.writers
	f.writers = sets.Set[string]{}
	for _, path := range f.paths(func(file *manifestFile) bool { return file.state == fileOpen && now.Sub(file.changed) >= gracePeriod }) {
		f.writers.Insert(path)
		if !reported.Has(path) {
			f.log.Warn("A manifest is open for writing; until the file is closed, the proxy does not read it and deletes no object", zap.String("file", path))
		}
	}
}
