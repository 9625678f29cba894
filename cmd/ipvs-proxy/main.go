// Command ipvs-proxy is a Kubernetes Service proxy that programs IPVS, and a successor to kube-proxy's IPVS mode.
//
// The directive below turns Multipath TCP off for our listeners. Go would try it first, and a kernel that lacks it
// would then run modprobe (inet_create in net/ipv4/af_inet.c).
//
//go:debug multipathtcp=0
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/app"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/dump"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	var status int
	switch args := os.Args[1:]; {
	case filepath.Base(os.Args[0]) == goRunnerName:
		status = goRunner(ctx, args, os.Stdout, os.Stderr)
	case slices.Equal(args, []string{"pause"}):
		<-ctx.Done()
	case len(args) > 0 && args[0] == "ipvsctl-dump":
		status = dumpStatus(app.Dump(ctx, args[1:]))
	default:
		status = exitStatus(app.Run(ctx, args))
	}
	stop()
	os.Exit(status)
}

// exitStatus prints err, unless it is nil, and returns the exit status for it.
func exitStatus(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "ipvs-proxy:", logging.Line(err.Error()))
	if errors.Is(err, config.ErrUsage) {
		return exitUsage
	}
	return exitFailure
}

// dumpStatus returns the exit status of ipvsctl-dump: 1 for a difference or no match, and 2 for any other error.
// The programs diff and grep use the same numbers.
func dumpStatus(err error) int {
	if status := exitStatus(err); err == nil || errors.Is(err, dump.ErrDiffers) || errors.Is(err, dump.ErrNoMatch) {
		return status
	}
	return exitUsage
}
