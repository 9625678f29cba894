package cluster

import (
	"context"
	"slices"

	"go.uber.org/zap"
)

// Source keeps a Store up to date.
type Source interface {
	// Run fills the store, calls synced once when the first complete view is in,
	// and follows changes until ctx ends. It then returns nil.
	Run(ctx context.Context, store *Store, synced func()) error
}

// storeNode sets this node, and logs its problems if they are new.
func storeNode(store *Store, node *Node, log *zap.Logger) {
	if last := store.Node(); len(node.Problems) > 0 && (last == nil || !slices.Equal(last.Problems, node.Problems)) {
		log.Warn("Ignoring bad values in this node's Node object", zap.Strings("problems", node.Problems))
	}
	store.SetNode(node)
}
