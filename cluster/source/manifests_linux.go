package source

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const (
	// A scan starts after settleTime without file events, so that it does not read a half-written file. The
	// scan is delayed by at most maxSettleTime.
	settleTime    = 100 * time.Millisecond
	maxSettleTime = time.Second
	// rescanPeriod is the time between scans without file events. An edit behind a symlink or on a network
	// file system raises no event.
	rescanPeriod = 10 * time.Second
	// pollPeriod replaces rescanPeriod while the folder cannot be watched or read, while a file is being written, and
	// while an object that is missing from the files waits to be deleted.
	pollPeriod = time.Second
)

// ManifestsConfig names a folder of manifests. NodeName says which Node in the manifests is this node.
type ManifestsConfig struct {
	Dir, NodeName string
	Ignore        Ignore
	Log           *zap.Logger
}

// NewManifests returns a Source that watches a folder of YAML and JSON files. It returns an error if the
// folder cannot be read.
func NewManifests(cfg ManifestsConfig) (Source, error) {
	if _, err := os.ReadDir(cfg.Dir); err != nil {
		return nil, fmt.Errorf("--manifests needs a folder that can be read: %w", err)
	}
	cfg.Log = cmp.Or(cfg.Log, zap.NewNop())
	return manifests(cfg), nil
}

type manifests ManifestsConfig

// Run implements Source. It calls synced when every file has been written to its end and has parsed.
func (m manifests) Run(ctx context.Context, store *cluster.Store, synced func()) error {
	files := newFolder(ManifestsConfig(m))
	watch := &folderWatch{dir: m.Dir, log: m.Log}
	defer watch.close()
	for ctx.Err() == nil {
		watch.ensure()
		started := files.started
		again := files.sync(store, time.Now())
		if files.started && !started {
			synced()
		}
		watch.wait(ctx, again)
	}
	return nil
}

// folderWatch tells when a folder is worth scanning again.
type folderWatch struct {
	dir     string
	log     *zap.Logger
	watcher *fsnotify.Watcher // nil while polling
	watched os.FileInfo
	warned  bool
}

// ensure starts a watch on the folder at w.dir, unless that folder is watched already. A folder that was
// replaced needs a new watch.
func (w *folderWatch) ensure() {
	info, err := os.Stat(w.dir)
	if err == nil && w.watcher != nil && os.SameFile(info, w.watched) && len(w.watcher.WatchList()) > 0 {
		return
	}
	w.close()
	if err != nil {
		return // the scan logs the error
	}
	if w.watcher, err = fsnotify.NewWatcher(); err == nil {
		w.watched = info
		err = w.watcher.Add(w.dir)
	}
	if err != nil {
		w.close()
		if !w.warned {
			w.log.Warn("Cannot watch the manifests folder; polling it instead", zap.Error(err))
		}
	}
	w.warned = err != nil
}

func (w *folderWatch) close() {
	if w.watcher != nil {
		_ = w.watcher.Close() // nothing was written, so nothing can be lost
		w.watcher = nil
	}
}

// wait returns after a burst of events, when a rescan is due, or when ctx ends.
func (w *folderWatch) wait(ctx context.Context, poll bool) {
	var (
		events   <-chan fsnotify.Event
		lost     <-chan error
		deadline <-chan time.Time
	)
	due := time.NewTimer(pollPeriod)
	defer due.Stop()
	if w.watcher != nil {
		events = w.watcher.Events
		lost = w.watcher.Errors
		if !poll {
			due.Reset(rescanPeriod)
		}
	}
	for {
		// An event for any file name starts a scan, because a mounted ConfigMap changes by the swap of a
		// hidden symlink.
		select {
		case <-ctx.Done():
			return
		case <-due.C:
			return
		case <-deadline:
			return
		case <-events:
		case <-lost:
		}
		due.Reset(settleTime)
		if deadline == nil {
			deadline = time.After(maxSettleTime)
		}
	}
}
