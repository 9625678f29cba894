package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// Time limits for a command that does not wait for ever, such as check. checkTimeout is for the test of API
// access, apiTimeout for the API server's lists, and folderTimeout for the manifests.
const (
	checkTimeout = 5 * time.Second
	apiTimeout   = 2 * time.Minute
	// A folder is read at once, unless one of its files does not parse.
	folderTimeout = 10 * time.Second
)

// Follow starts the source, and returns a store as soon as it holds the first view, the first complete state of the
// cluster. The source keeps the store up to date until ctx ends. Unlike the proxy, Follow returns an error if the
// first view does not arrive in time.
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

// FirstView returns a store with the source's first view, and stops the source.
func FirstView(ctx context.Context, source Source) (*cluster.Store, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return Follow(ctx, source)
}

// FirstViewWithNodes is like FirstView, but also lists the other Nodes when no Service needs them. It does not
// list them if APIConfig.WatchPeers is false.
func FirstViewWithNodes(ctx context.Context, source Source) (*cluster.Store, error) {
	if api, ok := source.(*API); ok {
		api.allPeers = true
		api.peerWait = 2 * apiTimeout // longer than Follow waits, so that missing Nodes give an error
	}
	return FirstView(ctx, source)
}
