package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
)

// run runs one program in a new guest, in the current folder, and passes on
// its output and exit status.
func (l *lab) run(ctx context.Context, args []string) error {
	program, err := findProgram(args[0])
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	g, err := guest.Boot(ctx, guest.Config{Kernel: l.kernel, Share: l.dir})
	if err != nil {
		return err
	}
	defer g.Close()
	status, err := g.Run(ctx, guest.Command{Args: append([]string{program}, args[1:]...), Dir: dir}, os.Stdout, os.Stderr)
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

// findProgram returns an absolute path, since the guest has a PATH of its own.
func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
