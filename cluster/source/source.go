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

// Source keeps a Store up to date.
type Source interface {
	// Run fills the store, calls synced once when the first complete view is in,
	// and follows changes until ctx ends. It then returns nil.
	Run(ctx context.Context, store *cluster.Store, synced func()) error
}

// storePeers sets the peers if they have changed.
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

// storeNode sets this node, and logs its problems if they are new.
func storeNode(store *cluster.Store, node *cluster.Node, log *zap.Logger) {
	if last := store.Node(); len(node.Problems) > 0 && (last == nil || !slices.Equal(last.Problems, node.Problems)) {
		log.Warn("Ignoring bad values in this node's Node object", zap.Strings("problems", node.Problems))
	}
	store.SetNode(node)
}
