// Command ipvs-proxy is a Kubernetes Service proxy that programs IPVS, and a
// successor to kube-proxy's IPVS mode.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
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
	fmt.Fprintln(os.Stderr, "ipvs-proxy:", strings.ReplaceAll(err.Error(), "\n", "; "))
	if errors.Is(err, config.ErrUsage) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func run(ctx context.Context, args []string) error {
	cfg, err := config.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		config.Usage(os.Stdout)
		return nil
	case err != nil:
		return err
	case cfg.Version:
		fmt.Println("ipvs-proxy", versionString())
		return nil
	case cfg.Cleanup, cfg.InitOnly, cfg.WriteConfigTo != "":
		return errors.New("--cleanup, --init-only and --write-config-to are not supported")
	}
	return proxy(ctx, cfg, logging.New(os.Stderr, cfg.Logging.Verbosity, cfg.Logging.JSON))
}

// versionString falls back on what "go install" records.
func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
