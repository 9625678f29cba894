package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// goRunnerName names a program in kube-proxy's image. kOps and others start kube-proxy through that program, to
// copy its output into a file. In our image, go-runner is a link to this binary.
const goRunnerName = "go-runner"

// goRunner runs the command that follows its flags, and returns the command's exit status. The command is a
// process of its own, so that a panic reaches the log file too.
func goRunner(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet(goRunnerName, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	logFile := flags.String("log-file", "", "")
	alsoStdout := flags.Bool("also-stdout", false, "")
	redirectStderr := flags.Bool("redirect-stderr", true, "")
	err := flags.Parse(args)
	if err == nil && flags.NArg() == 0 {
		err = errors.New("the command is missing")
	}
	if err != nil {
		return exitStatus(fmt.Errorf("%w: %w; want %s [--log-file=FILE] [--also-stdout] [--redirect-stderr=false] COMMAND [ARG...]",
			config.ErrUsage, err, goRunnerName))
	}

	if *logFile != "" {
		file, err := os.OpenFile(*logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return exitStatus(fmt.Errorf("--log-file: %w", err))
		}
		defer file.Close()
		outputs := &copies{file}
		if *alsoStdout {
			*outputs = append(*outputs, stdout)
		}
		stdout = outputs
	}
	if *redirectStderr {
		stderr = stdout
	}
	cmd := exec.CommandContext(ctx, flags.Arg(0), flags.Args()[1:]...)
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Exited() {
		return exitStatus(fmt.Errorf("run %s: %w", flags.Arg(0), err))
	}
	return cmd.ProcessState.ExitCode()
}

// copies is an io.MultiWriter that never fails. Otherwise a full disk would
// close the pipe, and end the proxy at its next log line.
type copies []io.Writer

func (c *copies) Write(p []byte) (int, error) {
	for _, w := range *c {
		_, _ = w.Write(p)
	}
	return len(p), nil
}
