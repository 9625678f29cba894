// Command ipvs-proxy is a Kubernetes Service proxy that programs IPVS, and a
// successor to kube-proxy's IPVS mode.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
	"github.com/ipvs-proxy/ipvs-proxy/internal/readiness"
)

// version is set by the Makefile.
var version string

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := run(ctx, os.Args[1:])
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "ipvs-proxy:", logging.Line(err.Error()))
	if errors.Is(err, config.ErrUsage) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func run(ctx context.Context, args []string) (err error) {
	var command string
	if len(args) > 0 && (args[0] == "check" || args[0] == "hand-back") {
		command, args = args[0], args[1:]
	}
	cfg, err := config.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		config.Usage(os.Stdout)
		return nil
	case command == "check" && !errors.Is(err, config.ErrUsage) && (err != nil || !cfg.Version):
		quiet := logging.New(io.Discard, 0, false)
		return readiness.Check(ctx, os.Stdout, readiness.Input{
			Config:    cfg,
			ConfigErr: err,
			NewSource: func(cfg *config.Config) (cluster.Source, error) { return newSource(cfg, quiet) },
		})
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
		return initOnly(cfg, log)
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
