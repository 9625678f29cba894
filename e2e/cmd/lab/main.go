// Lab runs programs and tests on a real Linux kernel in a QEMU guest, so that
// they cannot touch this machine's network. Run it inside the repository.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
)

const usage = `Usage:
  lab run BINARY [ARG...]   run one program as root in a guest that has no network
  lab test [FLAG...] [PKG...]
    --kernel-tests          run the tests in the *_kernel_test.go files of the packages (default ./...)
    --scenarios             run the scenarios in ./e2e against a real API server; needs root
    --short                 leave out the slow scenarios
    --core                  run only the core scenarios, which e2e/cmd/lab/core.go lists
    --arch ARCH             the guest's architecture: amd64 (the default) or arm64, which is emulated
    --soak DURATION         run ./e2e/soak for this long, in place of the scenarios; needs root
    --neighbours DIR        run each test of ./e2e/neighbours in a new guest, beside the programs in DIR; needs root
    --run PATTERN           run only the tests that match, as go test -run does
    --proxy BINARY          judge this binary, or "kube-proxy", instead of ./cmd/ipvs-proxy

Environment:
  KERNEL      the guest's Linux series: 5.10, 6.1, 6.12 (the default) or newest
  LAB_CACHE   where downloads are kept (default: ipvs-proxy-lab in the user's cache folder)
`

// An exitStatus ends the program with that status, and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// A lab holds what every subcommand needs.
type lab struct {
	kernel string
	dir    string // this run's files, shared with the guest
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("lab: ")
	err := dispatch(os.Args[1:])
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func dispatch(args []string) error {
	var subcommand func(*lab, context.Context, []string) error
	switch {
	case len(args) > 1 && args[0] == "run":
		subcommand = (*lab).run
	case len(args) > 1 && args[0] == "test":
		subcommand = (*lab).test
	default:
		fmt.Fprint(os.Stderr, usage)
		return exitStatus(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// Catch SIGPIPE. A write to a closed standard output then returns an error, and the cleanup still runs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	cache, err := fetch.CacheDir()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(cache, "run-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return subcommand(&lab{kernel: cmp.Or(os.Getenv("KERNEL"), fetch.DefaultKernel), dir: dir}, ctx, args[1:])
}
