package check

import (
	"context"
	"fmt"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// cluster adds a finding on whether the proxy could read the cluster's objects. It returns the objects, or nil.
func (r *report) cluster(ctx context.Context, cfg *config.Config) *cluster.Store {
	if cfg.Manifests != "" {
		return r.manifests(ctx, cfg)
	}
	from, err := node.QuietSource(cfg, r.version)
	store := r.readCluster(ctx, "API access", cfg, from, err)
	if api, ok := from.(*source.API); ok && store != nil {
		if err := api.CheckNode(store.Node()); err != nil {
			r.warn("Node", err.Error()+"; the proxy would wait 30 s, and then continue without the node's address")
		}
	}
	return store
}

// readCluster lists the objects once, and adds a finding on the result. err is the error from creating the source.
// readCluster returns nil if the objects cannot be read.
func (r *report) readCluster(ctx context.Context, subject string, cfg *config.Config, from source.Source, err error) (store *cluster.Store) {
	switch {
	case err != nil:
	case r.forFleet:
		store, err = source.FirstView(ctx, from)
	default:
		store, err = source.FirstViewWithNodes(ctx, from)
	}
	if r.forFleet {
		r.must(subject, err, "the Services can be read") // no count: it may differ between two nodes' checks
	} else if r.must(subject, err, "") {
		r.ok(subject, fmt.Sprintf("%d Services, seen as node %s", len(store.Services()), cfg.NodeName))
	}
	return store
}

// manifests is like cluster, for a folder of manifests. It also adds the warnings that the proxy would log about
// the files, and names the Services that the proxy would skip.
func (r *report) manifests(ctx context.Context, cfg *config.Config) *cluster.Store {
	const subject = "manifests"
	logged := warningLog{LevelEnabler: zapcore.WarnLevel, lines: new(lineList)}
	from, err := node.NewSource(cfg, r.version, zap.New(logged), true)
	store := r.readCluster(ctx, subject, cfg, from, err)
	for _, line := range logged.lines.all() {
		r.warn(subject, line)
	}
	if store == nil {
		return nil
	}
	skipped := slices.DeleteFunc(store.Services(), func(s *cluster.Service) bool { return s.Skip == 0 })
	slices.SortFunc(skipped, func(a, b *cluster.Service) int { return a.Name.Compare(b.Name) })
	for _, service := range skipped {
		r.ok(subject, fmt.Sprintf("%s is skipped. %s", service.Name, plan.Omissions(service, &plan.Node{})[0]))
	}
	return store
}
