package main

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// openSource returns a source that reads the cluster as a proxy with cfg would, but with the user's credentials.
func (c *checker) openSource(cfg *config.Config) (*source.API, error) {
	loaded, err := c.restConfig()
	if err != nil {
		return nil, err
	}
	return source.NewAPI(source.APIConfig{
		Kubectl:    &source.Kubectl{Loaded: loaded},
		NodeName:   cfg.NodeName,
		Ignore:     source.Ignore{ExternalIPs: cfg.IgnoreExternalIPs, NodeHints: cfg.IgnoreNodeHints},
		WatchPeers: true,
		QPS:        loaded.QPS,
		UserAgent:  loaded.UserAgent,
	})
}

// readableServices is as much of the cluster as the user may read.
type readableServices struct {
	store *cluster.Store
	// namespace is the only namespace to report on. It is empty for all namespaces.
	namespace string
	// unseen says what cannot be checked with the user's rights.
	unseen []string
}

// readServices reads the whole cluster if the user may. Otherwise it reads the Services and slices of all namespaces,
// or else those of the user's namespace.
func (c *checker) readServices(ctx context.Context, api *source.API) (view readableServices, err error) {
	own, given, err := c.namespace()
	if err != nil {
		return view, err
	}
	if given && !c.allNamespaces {
		view.namespace = own
	}
	view.store, err = source.FirstViewWithNodes(ctx, api)
	if !errors.Is(err, source.ErrMayNotWatch) {
		return view, err
	}

	view.store = cluster.NewStore()
	view.unseen = []string{"conflicts with the nodes' addresses and ports: this check needs the rights to list and watch all Services, EndpointSlices and Nodes"}
	var listed string
	err = api.ListServices(ctx, listed, view.store)
	if apierrors.IsForbidden(err) {
		listed = own
		view.namespace = own
		view.unseen = append(view.unseen, fmt.Sprintf("the Services outside the namespace %s, and conflicts with them: you lack the right to list all Services", own))
		err = api.ListServices(ctx, listed, view.store)
	}
	if apierrors.IsForbidden(err) {
		return view, fmt.Errorf("%w; name your namespace with -n", describeAPIError(err, "list", serviceResource, listed))
	} else if err != nil {
		return view, describeAPIError(err, "list", serviceResource, listed)
	}

	if err := api.ListSlices(ctx, listed, view.store); err != nil {
		err = describeAPIError(err, "list", sliceResource, listed)
		if !lacksRight(err) {
			return view, err
		}
		view.unseen = append(view.unseen, "the endpoints: "+err.Error())
	}
	return view, nil
}
