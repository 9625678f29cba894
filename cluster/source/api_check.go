package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// ErrMayNotWatch means that the account lacks a right that Run needs.
var ErrMayNotWatch = errors.New("may not list and watch")

// Check tests that the proxy may list and watch everything that Run needs. Each request reads at most one
// object, and nothing is written. The error is one line, and names the fix.
func (a *API) Check(ctx context.Context) error {
	probes := []probe{
		{a.core, "services", ""},
		{a.discovery, "endpointslices", ""},
		{a.core, "nodes", a.thisNode()},
	}
	if a.cfg.WatchPeers {
		probes = append(probes, probe{a.core, "nodes", ""})
	}
	var denied []string
	for _, p := range probes {
		switch err := p.listAndWatch(ctx); {
		case apierrors.IsForbidden(err):
			denied = append(denied, p.resource)
		case err != nil:
			return a.explain(err)
		}
	}
	if len(denied) > 0 {
		return fmt.Errorf("%w %s: bind the proxy's user to the ClusterRole system:node-proxier",
			ErrMayNotWatch, strings.Join(slices.Compact(denied), ", "))
	}
	return nil
}

// CheckNode returns an error if this node's Node is missing (nil) or has no address. In both cases Run waits at most
// nodeWait for an address, and then continues without the address.
func (a *API) CheckNode(node *cluster.Node) error {
	switch {
	case node == nil:
		return fmt.Errorf("there is no Node %q: set --hostname-override to this node's name in the cluster", a.cfg.NodeName)
	case len(node.Addrs) == 0:
		return fmt.Errorf("there is no InternalIP or ExternalIP on Node %q: check the kubelet's --node-ip, or its cloud provider", a.cfg.NodeName)
	}
	return nil
}

func (a *API) explain(err error) error {
	server := a.core.Get().URL().Host
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the API server at %s rejects the credentials: renew the credentials in the kubeconfig or the service account", server)
	}
	if cause := a.outage.localCause(err); cause != nil {
		return fmt.Errorf("cannot reach the API server at %s: %w", server, cause)
	}
	return fmt.Errorf("cannot read from the API server at %s (%w): check its address in the kubeconfig or --master, and the route to it", server, err)
}

// probe describes the list and the watch of one watcher, so that Check can try them.
type probe struct {
	client           *rest.RESTClient
	resource, fields string
}

func (p probe) listAndWatch(ctx context.Context) error {
	list, err := get(p.client, p.resource, metav1.ListOptions{FieldSelector: p.fields, Limit: 1}).Do(ctx).Get()
	if err != nil {
		return err
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return err
	}
	// Watch from the list's resource version, so that the server does not send every object.
	options := metav1.ListOptions{FieldSelector: p.fields, Watch: true, ResourceVersion: listMeta.GetResourceVersion()}
	stream, err := get(p.client, p.resource, options).Stream(ctx)
	if err != nil {
		return err
	}
	return stream.Close()
}
