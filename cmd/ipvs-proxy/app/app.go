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

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// version is set by the Makefile.
var version string

// Run runs the proxy, or the command or action that the arguments name.
func Run(ctx context.Context, args []string) (err error) {
	var command string
	if len(args) > 0 && (args[0] == "check" || args[0] == "hand-back") {
		command = args[0]
		args = args[1:]
	}
	if command == "check" && len(args) > 0 {
		switch args[0] {
		case "nodes":
			return checkNodes(ctx, os.Stdout, os.Stderr, args[1:])
		case "services":
			return checkServices(ctx, os.Stdout, args[1:])
		case "answer":
			return checkAnswer(ctx, os.Stdout, args[1:])
		}
	}
	var taken []string
	if command == "check" && len(args) == 0 {
		taken = host.ProxyArgs()
		args = taken
	}
	cfg, err := config.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		config.Usage(os.Stdout)
		return nil
	case command != "" && err == nil && cfg.Action() != "":
		return fmt.Errorf("%w: %s cannot be combined with %s", config.ErrUsage, command, cfg.Action())
	case command == "check" && !errors.Is(err, config.ErrUsage):
		return check(ctx, os.Stdout, checkInput{Config: cfg, ConfigErr: err, ProxyArgs: taken})
	case err != nil:
		return err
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
	case command == "hand-back":
		return handBack(ctx, cfg, log)
	case cfg.WriteConfigTo != "":
		warnOf(log, cfg.Warnings)
		return writeConfig(cfg, log)
	case cfg.Cleanup:
		return cleanup(ctx, cfg, log)
	case cfg.InitOnly:
		return prepare(cfg, log)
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
