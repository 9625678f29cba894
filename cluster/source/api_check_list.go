package source

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// The methods in this file serve an account that lacks the rights for Run. Each needs only the right to list one
// resource. The empty namespace stands for all namespaces. Errors are those of client-go.

// ListServices adds the Services of a namespace to store.
func (a *API) ListServices(ctx context.Context, namespace string, store *cluster.Store) error {
	convert := converter{ignore: a.cfg.Ignore}
	return listPages(ctx, a.core, namespace, "services", "", func(service *corev1.Service) { store.SetService(convert.service(service)) })
}

// ListSlices adds the EndpointSlices of a namespace to store.
func (a *API) ListSlices(ctx context.Context, namespace string, store *cluster.Store) error {
	convert := converter{ignore: a.cfg.Ignore}
	return listPages(ctx, a.discovery, namespace, "endpointslices", "", func(in *discoveryv1.EndpointSlice) {
		if slice := convert.slice(in); slice != nil {
			store.SetSlice(slice)
		}
	})
}
