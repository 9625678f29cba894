package app

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// apiCheckTimeout bounds the few small requests that test an edited configuration against the API server.
const apiCheckTimeout = 10 * time.Second

// awaitEdit watches the configuration file, if the proxy has one, until ctx ends. Once the file holds a new configuration
// that the proxy can start with, awaitEdit returns an error, which restarts the proxy. A bad edit is only reported: an edit
// of a ConfigMap reaches every node at once, and would stop every proxy.
func awaitEdit(ctx context.Context, cfg *config.Config, seen clusterInput, out outputs, log *zap.Logger) error {
	watch := fileWatch{
		Path:    cfg.File,
		Running: cfg.FileContent,
		Read:    cfg.ReadFile,
		Try:     func(ctx context.Context) error { return tryStart(ctx, cfg.Args, seen.from, out.servers) },
		Refused: func(err error) {
			out.counters.SetConfigRefused(err != nil)
			if err == nil {
				log.Info("The configuration file matches the running configuration again")
				return
			}
			const message = "The edited configuration would not start, so the proxy keeps the old configuration"
			log.Error(message, zap.Error(err))
			out.raise(metrics.Problem{Reason: metrics.ConfigRefused, Message: message + ": " + err.Error()})
		},
	}
	if watch.Run(ctx) {
		return fmt.Errorf("%s has changed; exiting, so that the proxy is restarted with the new file", cfg.File)
	}
	return nil
}

// tryStart returns the error that a proxy started now with args would fail with, or nil. It changes nothing.
func tryStart(ctx context.Context, args []string, running source.Source, listening *servers) error {
	next, err := config.Parse(args)
	if err != nil {
		return err
	}
	from, err := node.QuietSource(next, versionString())
	if err != nil {
		return err
	}
	kernel, err := node.Open(next)
	if err != nil {
		return err
	}
	defer kernel.Close()
	if err := kernel.Check(); err != nil {
		return err
	}
	if err := listening.try(next); err != nil {
		return err
	}
	// A proxy that cannot list the cluster starts, but never syncs. Refuse the edit for that only if the running
	// configuration still reaches the API server.
	if err := checkAPI(ctx, from); err != nil && checkAPI(ctx, running) == nil {
		return err
	}
	return nil
}

func checkAPI(ctx context.Context, from source.Source) error {
	api, ok := from.(*source.API)
	if !ok {
		return nil
	}
	defer api.Close()
	ctx, cancel := context.WithTimeout(ctx, apiCheckTimeout)
	defer cancel()
	return api.Check(ctx)
}
