// Package source fills the store from the API server or from a folder of manifests.
// It applies the API's defaults, reads annotations, and notes the values that are not valid.
package source

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// Source fills a Store with the cluster's Services, EndpointSlices and Nodes, and keeps the Store up to date.
// NewAPI returns the Source for an API server, and NewManifests returns the Source for a folder.
//
// The "first view" is the first complete state of the cluster in the Store. Before the first view, a Service
// that the Store lacks may still exist, so the caller must not delete anything from the kernel. When the API
// server or the folder fails later, the Store keeps its last state and the Source tries again.
type Source interface {
	// Run writes to store until ctx ends, and then returns nil. It calls synced once, when store holds the
	// first view. It does not call synced if ctx ends before that.
	Run(ctx context.Context, store *cluster.Store, synced func()) error
}

// storePeers writes peers to the store, unless they equal the stored peers.
func storePeers(store *cluster.Store, peers cluster.Peers) {
	if last := store.Peers(); last.Known != peers.Known || !maps.Equal(last.Addrs, peers.Addrs) ||
		!maps.Equal(last.Kubelets, peers.Kubelets) || !slices.Equal(last.APIServer, peers.APIServer) ||
		!slices.Equal(last.Sources, peers.Sources) || !slices.Equal(last.PodCIDRs, peers.PodCIDRs) {
		store.SetPeers(peers)
	}
}

func sortSources(peers *cluster.Peers) {
	slices.SortFunc(peers.Sources, netip.Addr.Compare)
	slices.SortFunc(peers.PodCIDRs, netip.Prefix.Compare)
}

// storeNode writes this node to the store. It logs the node's invalid values, unless the stored node has the
// same problems.
func storeNode(store *cluster.Store, node *cluster.Node, log *zap.Logger) {
	if last := store.Node(); len(node.Problems) > 0 && (last == nil || !slices.Equal(last.Problems, node.Problems)) {
		log.Warn("Ignoring bad values in this node's Node object", zap.Strings("problems", node.Problems))
	}
	store.SetNode(node)
}
