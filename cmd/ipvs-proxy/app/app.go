// Package app wires the parts together: for the proxy, for ipvsctl-dump, and for the commands that prepare a node
// or clean it up.
package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/check"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// version is set by the Makefile.
var version string

// Run runs the proxy, or what else the arguments ask for: check, hand-back, --cleanup, --init-only,
// --write-config-to, --version or --help. args excludes the program's name.
//
// The proxy runs until ctx ends, and Run then returns nil. If the configuration file changes to one that the proxy
// could start with, Run returns an error, so that the proxy is restarted. An error in the command line wraps
// config.ErrUsage.
//
// The proxy writes no Service while another proxy runs on the node, and removes nothing when it exits.
func Run(ctx context.Context, args []string) (err error) {
	if len(args) > 0 && args[0] == "check" {
		return check.Run(ctx, args[1:], versionString())
	}
	isHandBack := len(args) > 0 && args[0] == "hand-back"
	if isHandBack {
		args = args[1:]
	}
	cfg, err := config.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		config.Usage(os.Stdout)
		return nil
	case err != nil:
		return err
	case isHandBack && cfg.Action() != "":
		return fmt.Errorf("%w: hand-back cannot be combined with %s", config.ErrUsage, cfg.Action())
	case cfg.Version:
		fmt.Println("ipvs-proxy", versionString())
		return nil
	}

	log := logging.New(os.Stderr, cfg.Logging.Verbosity, cfg.Logging.JSON)
	defer func() {
		// A collector that reads JSON would miss the plain last line.
		if err != nil && cfg.Logging.JSON {
			log.Error("Exiting", zap.Error(err))
		}
	}()
	switch {
	case isHandBack:
		return handBack(ctx, cfg, log)
	case cfg.WriteConfigTo != "":
		warnOf(log, cfg.Warnings)
		return writeConfig(cfg, log)
	case cfg.Cleanup:
		return cleanup(ctx, cfg, log)
	case cfg.InitOnly:
		return node.Prepare(cfg, log)
	default:
		return proxy(ctx, cfg, log)
	}
}

func warnOf(log *zap.Logger, lists ...[]string) {
	for _, warning := range slices.Concat(lists...) {
		log.Warn(warning)
	}
}

// versionString returns the version that the Makefile has set, or else the version that "go install" records.
func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
