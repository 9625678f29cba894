package app

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/halfclose"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// gcPercent is our GOGC, below Go's default of 100. Memory is paid for on every node, and the extra collections
// are cheap because a sync leaves little garbage.
const gcPercent = 70

// proxy runs the proxy until ctx ends or its configuration changes.
func proxy(ctx context.Context, cfg *config.Config, log *zap.Logger) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if !cfg.Profiling {
		runtime.MemProfileRate = 0 // nobody can read the heap profile, and its samples cost time and memory
	}
	from, err := node.NewSource(cfg, versionString(), log, false)
	if err != nil {
		return err
	}
	answered := node.LogIfSlow(log)
	kernel, err := node.Open(cfg)
	if err != nil {
		return err
	}
	defer kernel.Close()

	// Listing the cluster changes nothing, so it need not wait for the checks.
	signalled := ctx.Done()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	seen := clusterInput{from: from, store: cluster.NewStore(), synced: make(chan struct{})}
	out := outputs{counters: metrics.New(seen.store, versionString()), raise: func(metrics.Problem) {}, servers: &servers{}}
	out.counters.ExportEndpoints(kernel.IPVS.RealServers)
	if cfg.ServiceMetrics {
		out.counters.ExportServices(kernel.IPVS.VirtualServers)
	}
	group.Go(func() error { return from.Run(ctx, seen.store, func() { close(seen.synced) }) })
	kernel.Rules.TrustInstalled()
	if err := kernel.Check(); err != nil {
		return err
	}
	answered()

	log.Info("Starting", zap.String("version", versionString()), zap.String("node", cfg.NodeName))
	if cfg.Mode != config.ModeIPVS {
		log.Info("Running IPVS, with the defaults of kube-proxy's " + string(cfg.Mode) + " mode")
	}
	warnOf(log, cfg.Warnings, kernel.Settings.Sysctls.Warnings(), node.LegacyAdvice())
	if err := host.SetOOMScoreAdj(cfg.OOMScoreAdj); err != nil {
		log.Warn("Cannot set the OOM score", zap.Error(err))
	}

	if api, ok := from.(*source.API); ok {
		recorder := metrics.NewRecorder(api, cfg.NodeName, log)
		out.raise = recorder.Report
		group.Go(func() error { recorder.Run(ctx); return nil })
	}
	group.Go(func() error { return awaitEdit(ctx, cfg, seen, out, log) })
	group.Go(func() error {
		release, err := acquire(ctx, cfg.MetricsAddress, func(reason string) {
			log.Warn("Waiting for the other proxy to stop", zap.String("reason", reason))
		})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // being told to stop is no failure
		} else if err != nil {
			return err
		}
		defer release()
		return runAlone(ctx, cfg, seen, kernel, out, log)
	})
	return await(ctx, group, signalled)
}

// clusterInput is a source and the store that it fills.
type clusterInput struct {
	from   source.Source
	store  *cluster.Store
	synced chan struct{} // closed once the store is complete
}

// outputs holds what the proxy reports through, besides its log: metrics, Events and the HTTP servers.
type outputs struct {
	counters *metrics.Metrics
	raise    func(metrics.Problem)
	servers  *servers
}

// runAlone wires the proxy's parts together and runs them until ctx ends. The caller must hold the lock that allows one
// proxy on a node (host.Lock).
func runAlone(ctx context.Context, cfg *config.Config, seen clusterInput, kernel *node.Kernel, out outputs, log *zap.Logger) error {
	// Write the sysctls before the cluster is listed: a full conntrack table blocks the way to the API server until
	// its limit is raised. The proxier writes the sysctls again, and reports any failure.
	if changed, _ := kernel.Settings.Sysctls.Ensure(); len(changed) > 0 {
		log.Info("Changed kernel settings", zap.Strings("settings", changed))
	}
	local, err := host.WatchAddresses(log)
	if err != nil {
		return err
	}
	defer local.Close()
	noIPv6 := kernel.CheckIPv6()
	if noIPv6 != nil {
		log.Warn("Proxying IPv4 only", zap.Error(noIPv6))
	}

	ruleChanges, err := netfilter.Watch()
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return ruleChanges.Run(ctx) })

	var engine *proxier.Proxier
	checks := healthcheck.NewServices(healthcheck.ServicesConfig{
		Healthy: func() bool { return engine.Status().Healthy },
		Report: func(check healthcheck.Check, err error) {
			name := cluster.Name{Namespace: check.Namespace, Name: check.Name}
			log.Error("Cannot serve a health check; will retry", zap.Stringer("service", name), zap.Error(err))
			if service, _ := seen.store.Service(name); service != nil {
				out.raise(metrics.Problem{Service: name, UID: service.UID, Reason: metrics.PortInUse, Message: err.Error()})
			}
		},
	})
	defer checks.Close()
	clients := kernel.ForProxier()
	clients.Local = local
	clients.Alarms = proxier.Alarms{Rules: ruleChanges.Changed(), PollRules: ruleChanges.PollLegacy, Unbound: local.Unbound()}
	engine = proxier.New(proxier.Options{
		Config:      cfg,
		IPv6:        noIPv6 == nil,
		Ports:       kernel.Ports,
		Store:       seen.store,
		Checks:      checks,
		Log:         log,
		Predecessor: kernel.Predecessor(),
		Features:    kernel.Features(seen.store, noIPv6 == nil),
		Observer:    out.counters,
		Events:      out.raise,
		Kernel:      clients,
		Prober:      kernel.NewProber(local.Addrs, log),
	})

	group.Go(func() error { local.Run(ctx); return nil })
	group.Go(func() error { halfclose.Run(ctx, kernel.Flows, kernel.Rules.Installed, log); return nil })
	group.Go(func() error { engine.Run(ctx, seen.synced); return nil })
	group.Go(func() error { serveDump(ctx, cfg, seen.store, engine, log); return nil })
	group.Go(func() error {
		return out.servers.serve(ctx, cfg, cfg.HealthzAddress, out.counters.CountHealth(healthcheck.Handler(engine.Status)), log)
	})
	group.Go(func() error { return out.servers.serve(ctx, cfg, cfg.MetricsAddress, out.counters.Handler(cfg), log) })
	scrapers := clusterClients{nodeName: cfg.NodeName, clusterCIDRs: cfg.DetectLocal.ClusterCIDRs, store: seen.store, isRoutedPod: host.IsRoutedPod, pods: newPodEndpoints()}
	group.Go(func() error {
		return out.servers.serve(ctx, cfg, cfg.ScrapeAddress, scrapers.only(out.counters.ScrapeHandler()), log)
	})
	return group.Wait()
}

// exitGrace is how long a sync may go on once the proxy is told to stop. Exiting in the middle of a sync is safe:
// the next start reads the kernel and carries on.
const exitGrace = time.Second

// await returns the group's first error. ctx is the group's context. Once that has ended, by a signal or by an error, await
// waits no longer than exitGrace: a goroutine that is slow to stop must not delay the restart. If that time runs out, await
// returns nil after a signal, and otherwise the error that ended ctx.
func await(ctx context.Context, group *errgroup.Group, signalled <-chan struct{}) error {
	done := make(chan error, 1)
	go func() { done <- group.Wait() }()
	<-ctx.Done()
	select {
	case err := <-done:
		return err
	case <-time.After(exitGrace):
	}
	select {
	case <-signalled:
		return nil
	default:
		return context.Cause(ctx)
	}
}
