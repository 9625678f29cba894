// Command kubectl-ipvs is the kubectl plug-in "kubectl ipvs". It asks the proxies of all nodes through the API server,
// and sums up their answers. docs/kubectl-ipvs.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// version is set by the Makefile.
var version = "unknown"

// The exit statuses. ipvsctl-dump uses the same numbers.
const (
	exitFindings = 1
	exitError    = 2
)

// errFindings ends a command with exitFindings and no further message. A command returns it after it has printed what
// is wrong, or which nodes its answer lacks.
var errFindings = errors.New("something is wrong")

// completerName is the program that kubectl runs to complete the arguments of "kubectl ipvs". It is a link to this binary.
const completerName = "kubectl_complete-ipvs"

func main() {
	// client-go logs errors that it also returns, and does not escape them.
	klog.SetLogger(klog.Logger{})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// run runs the command line, whose first word is the program's name, and returns the exit status.
func run(ctx context.Context, commandLine []string, stdin io.Reader, stdout, stderr io.Writer) int {
	args := commandLine[1:]
	if strings.TrimSuffix(filepath.Base(commandLine[0]), ".exe") == completerName {
		args = slices.Concat([]string{cobra.ShellCompRequestCmd}, args)
	}
	root := newRootCommand(&plugin{stdin: stdin, stdout: stdout, stderr: stderr})
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errFindings):
		return exitFindings
	}
	for line := range strings.SplitSeq("error: "+strings.TrimSpace(err.Error()), "\n") {
		fmt.Fprintln(stderr, logging.Line(strings.ReplaceAll(line, "\t", "  ")))
	}
	return exitError
}
