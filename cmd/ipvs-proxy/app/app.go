// Package app opens everything and wires it together, for the proxy and for each of the other commands.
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

// Run runs the proxy, or the command or action that the arguments name.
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

// versionString falls back on what "go install" records.
func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
