package dryrun

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
)

// How long a snapshot waits for the API server's first answers, and then for the lists.
const (
	checkTimeout = 5 * time.Second
	apiTimeout   = 2 * time.Minute
	// A folder is read at once, unless one of its files does not parse.
	folderTimeout = 10 * time.Second
)

// Snapshot returns the source's first complete view of the cluster.
func Snapshot(ctx context.Context, source cluster.Source) (*cluster.Store, error) {
	timeout, failure := folderTimeout, errors.New("a manifest does not parse; the proxy's log names it")
	if api, ok := source.(*cluster.API); ok {
		checkCtx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		if err := api.Check(checkCtx); err != nil {
			return nil, err
		}
		timeout, failure = apiTimeout, fmt.Errorf("the cluster was not listed within %v; try again", apiTimeout)
	}

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	store, synced := cluster.NewStore(), false
	if err := source.Run(ctx, store, func() { synced = true; cancel() }); err != nil {
		return nil, err
	}
	if !synced {
		return nil, failure
	}
	return store, nil
}
