package app

import (
	"context"
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// The commands in this file do one thing and exit. None needs an API server.

func writeConfig(cfg *config.Config, log *zap.Logger) error {
	content, err := cfg.Marshal()
	if err == nil {
		err = os.WriteFile(cfg.WriteConfigTo, content, 0o644) //nolint:gosec // it holds no secret
	}
	if err != nil {
		return fmt.Errorf("--write-config-to: %w", err)
	}
	log.Info("Wrote the configuration", zap.String("file", cfg.WriteConfigTo))
	return nil
}

func cleanup(ctx context.Context, cfg *config.Config, log *zap.Logger) error {
	release, err := host.Lock()
	if errors.Is(err, host.ErrLocked) {
		return fmt.Errorf("%w, and would restore everything that --cleanup removes; stop it first", err)
	} else if err != nil {
		return err
	}
	defer release()
	if mode, err := kubeproxy.RunningMode(ctx, cfg.MetricsAddress); err != nil {
		return fmt.Errorf("nothing was removed: cannot tell whether kube-proxy runs: %w", err)
	} else if mode == "ipvs" {
		return errors.New("kube-proxy runs on this node in ipvs mode, and would lose its connections; stop it first")
	}
	if err := node.RemoveAll(cfg); err != nil {
		return err
	}
	warnOf(log, node.LegacyAdvice())
	log.Info("Removed the virtual servers, sets, rules and device of the IPVS proxy")
	return nil
}
