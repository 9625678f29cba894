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
	// A scan waits for settleTime without events, so that it does not read a file
	// that is half written, but no longer than maxSettleTime.
	settleTime    = 100 * time.Millisecond
	maxSettleTime = time.Second
	// rescanPeriod bounds the delay of an edit that raises no event, as behind a
	// symlink or on a network file system.
	rescanPeriod = 10 * time.Second
	// pollPeriod applies instead while the folder cannot be watched, and while a
	// writer or the end of a grace period is awaited.
	pollPeriod = time.Second
)

// ManifestsConfig names a folder of manifests, and this node among its Nodes.
type ManifestsConfig struct {
	Dir, NodeName string
	Ignore        Ignore
	Log           *zap.Logger
}

// NewManifests returns the Source that follows a folder of YAML and JSON files,
// if the folder can be read.
func NewManifests(cfg ManifestsConfig) (Source, error) {
	if _, err := os.ReadDir(cfg.Dir); err != nil {
		return nil, fmt.Errorf("--manifests needs a folder that can be read: %w", err)
	}
	cfg.Log = cmp.Or(cfg.Log, zap.NewNop())
	return manifests(cfg), nil
}

type manifests ManifestsConfig

// Run implements Source. The first view is complete when every file has been
// written to its end and has parsed.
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

// ensure watches whichever folder now has the name.
func (w *folderWatch) ensure() {
	info, err := os.Stat(w.dir)
	if err == nil && w.watcher != nil && os.SameFile(info, w.watched) && len(w.watcher.WatchList()) > 0 {
		return
	}
	w.close()
	if err != nil {
		return // the scan reports it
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
		// Any name counts: a ConfigMap changes by the swap of a hidden symlink.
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
