package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// How long a one-off command waits for the API server's first answers, and then for the lists.
const (
	checkTimeout = 5 * time.Second
	apiTimeout   = 2 * time.Minute
	// A folder is read at once, unless one of its files does not parse.
	folderTimeout = 10 * time.Second
)

// Follow waits for the source's first complete view of the cluster, and keeps
// the store up to date until ctx ends. Unlike the proxy, it gives up.
func Follow(ctx context.Context, source Source) (*cluster.Store, error) {
	timeout := folderTimeout
	failure := errors.New("a manifest does not parse or is still being written; the proxy's log names it")
	if api, ok := source.(*API); ok {
		checkCtx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		if err := api.Check(checkCtx); err != nil {
			return nil, err
		}
		api.oneOff = true
		timeout = apiTimeout
		failure = fmt.Errorf("the cluster was not listed within %v; try again", apiTimeout)
	}

	store := cluster.NewStore()
	synced := make(chan struct{})
	ended := make(chan error, 1)
	go func() { ended <- source.Run(ctx, store, func() { close(synced) }) }()
	select {
	case <-synced:
		return store, nil
	case err := <-ended:
		return nil, cmp.Or(err, ctx.Err())
	case <-time.After(timeout):
		return nil, failure
	}
}

// Snapshot returns the source's first complete view of the cluster.
func Snapshot(ctx context.Context, source Source) (*cluster.Store, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return Follow(ctx, source)
}

// SnapshotWithNodes is like Snapshot, but its view has the other Nodes even if no Service needs them, unless they may not be watched.
func SnapshotWithNodes(ctx context.Context, source Source) (*cluster.Store, error) {
	if api, ok := source.(*API); ok {
		api.allPeers = true
		api.peerWait = 2 * apiTimeout // so Follow gives up first
	}
	return Snapshot(ctx, source)
}
