package main

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/httpserver"
	"github.com/ipvs-proxy/ipvs-proxy/internal/nodeaddr"
	"github.com/ipvs-proxy/ipvs-proxy/internal/sysctl"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// proxy runs the proxy until ctx ends.
func proxy(ctx context.Context, cfg *config.Config, log *zap.Logger) error {
	source, err := newSource(cfg, log)
	if err != nil {
		return err
	}
	node, err := host.Open(cfg)
	if err != nil {
		return err
	}
	defer node.Close()
	if err := node.Check(); err != nil {
		return err
	}
	local, err := nodeaddr.Open(log)
	if err != nil {
		return err
	}
	defer local.Close()

	log.Info("Starting", zap.String("version", versionString()), zap.String("node", cfg.NodeName))
	noIPv6 := node.CheckIPv6()
	if noIPv6 != nil {
		log.Warn("Proxying IPv4 only", zap.Error(noIPv6))
	}
	for _, warning := range append(cfg.Warnings, node.Settings.Sysctls.Warnings()...) {
		log.Warn(warning)
	}
	if err := sysctl.SetOOMScoreAdj(cfg.OOMScoreAdj); err != nil {
		log.Warn("Cannot set the OOM score", zap.Error(err))
	}
	sourcePorts, err := sysctl.SourcePorts()
	if err != nil {
		log.Warn("Cannot tell whether NodePorts are also source ports", zap.Error(err))
	}

	store := cluster.NewStore()
	var engine *proxier.Proxier
	checks := healthcheck.NewServices(healthcheck.ServicesConfig{
		Healthy: func() bool { return engine.Status().Healthy },
		Report: func(check healthcheck.Check, err error) {
			log.Error("Cannot serve a health check; will retry",
				zap.Stringer("service", cluster.Name{Namespace: check.Namespace, Name: check.Name}), zap.Error(err))
		},
	})
	defer checks.Close()
	engine = proxier.New(proxier.Options{
		Config:      cfg,
		IPv6:        noIPv6 == nil,
		SourcePorts: sourcePorts,
		Store:       store,
		Checks:      checks,
		Log:         log,
		Kernel: proxier.Kernel{
			IPVS:     node.IPVS,
			Device:   node.Device,
			Sets:     node.Sets,
			Rules:    node.Rules,
			Flows:    node.Flows,
			Settings: node.Settings,
			Local:    local,
		},
	})

	synced := make(chan struct{})
	signalled := ctx.Done()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return source.Run(ctx, store, func() { close(synced) }) })
	group.Go(func() error { local.Run(ctx); return nil })
	group.Go(func() error { return engine.Run(ctx, synced) })
	group.Go(func() error { return serve(ctx, cfg, cfg.HealthzAddress, healthcheck.Handler(engine.Status), log) })
	return wait(group, signalled)
}

func newSource(cfg *config.Config, log *zap.Logger) (cluster.Source, error) {
	if cfg.Manifests != "" {
		return cluster.NewManifests(cluster.ManifestsConfig{Dir: cfg.Manifests, NodeName: cfg.NodeName, Log: log})
	}
	return cluster.NewAPI(cluster.APIConfig{
		Kubeconfig:         cfg.Client.Kubeconfig,
		Master:             cfg.Client.Master,
		ContentType:        cfg.Client.ContentType,
		AcceptContentTypes: cfg.Client.AcceptContentTypes,
		QPS:                cfg.Client.QPS,
		Burst:              cfg.Client.Burst,
		NodeName:           cfg.NodeName,
		WatchPeers:         cfg.WatchNodes,
		UserAgent:          "ipvs-proxy/" + versionString(),
		Log:                log,
	})
}

// listenRetry is how often an address that is taken is tried again.
const listenRetry = 2 * time.Second

// serve answers HTTP requests on an address, unless that is zero, until ctx ends.
func serve(ctx context.Context, cfg *config.Config, address netip.AddrPort, handler http.Handler, log *zap.Logger) error {
	for told := false; address.IsValid() && ctx.Err() == nil; told = true {
		listener, err := httpserver.Listen(address)
		if err == nil {
			err = httpserver.Serve(ctx, listener, handler)
		}
		switch {
		case err != nil && cfg.BindHardFail:
			return fmt.Errorf("%w; free the address or configure another", err)
		case err != nil && !told:
			log.Error("Cannot serve HTTP; will retry", zap.Stringer("address", address), zap.Error(err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(listenRetry):
		}
	}
	return nil
}

// exitGrace is how long a sync may go on once the proxy is told to stop. It is
// safe to leave at any point: the next start reads the kernel and carries on.
const exitGrace = time.Second

// wait returns the group's first error. After a signal it does not wait long.
func wait(group *errgroup.Group, signalled <-chan struct{}) error {
	done := make(chan error, 1)
	go func() { done <- group.Wait() }()
	select {
	case err := <-done:
		return err
	case <-signalled:
	}
	select {
	case err := <-done:
		return err
	case <-time.After(exitGrace):
		return nil
	}
}
