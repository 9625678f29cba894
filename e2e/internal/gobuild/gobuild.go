// Package gobuild compiles static programs and tests for the guest.
package gobuild

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// Module is the import path of this repository.
const Module = "github.com/ipvs-proxy/ipvs-proxy"

// Program builds a main package for amd64 into the file out.
func Program(ctx context.Context, pkg, out string) error {
	return ProgramFor(ctx, AMD64, pkg, out)
}

// ProgramFor builds a main package for an architecture into the file out.
func ProgramFor(ctx context.Context, arch Arch, pkg, out string) error {
	return compile(ctx, arch, pkg, "build", "-o", out)
}

// Test builds the tests of a package, with a build tag, into the file out.
func Test(ctx context.Context, arch Arch, pkg, tag, out string) error {
	return compile(ctx, arch, pkg, "test", "-c", "-vet=off", "-tags", tag, "-o", out)
}

// compile runs the go command with the Makefile's settings, so that the lab and make share one build cache.
func compile(ctx context.Context, arch Arch, pkg string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", append(args, "-trimpath", "-ldflags=-s -w", pkg)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+string(arch))
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("build %s: %w", pkg, err)
	}
	return nil
}
