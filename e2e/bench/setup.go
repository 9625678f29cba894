package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
)

// describe returns the hardware and the versions.
func (b *bench) describe(ctx context.Context) ([]string, error) {
	kernel, err := fetch.DebianKernel(ctx, b.kernel, gobuild.AMD64)
	if err != nil {
		return nil, err
	}
	processor := "an unknown processor"
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		processor = string(match[1])
	}
	lines := []string{
		fmt.Sprintf("Host: %d CPUs of %s, shared with etcd and the API server", runtime.NumCPU(), processor),
		fmt.Sprintf("Guest: Linux %s, %s; %s", kernel.Release, guest.Hardware(), firstLine(ctx, "qemu-system-x86_64", "--version")),
		fmt.Sprintf("ipvs-proxy: %s; tree at %s; %s", firstLine(ctx, b.proxy, "--version"), firstLine(ctx, "git", "describe", "--always", "--dirty"), runtime.Version()),
	}
	if b.released != "" {
		label := "The release: "
		if b.baseline != "" {
			label = "The baseline: "
		}
		lines = append(lines, label+firstLine(ctx, b.released, "--version"))
	}
	if b.kubeProxy != "" {
		var versions []string
		for _, program := range []string{b.kubeProxy, "iptables", "ipset", cmp.Or(b.newestNFT, "nft")} {
			versions = append(versions, firstLine(ctx, program, "--version"))
		}
		lines = append(lines, "kube-proxy: "+strings.Join(versions, "; "))
	}
	if slices.Contains(b.peers, report.MachineNFT) {
		lines = append(lines, "This machine's nft: "+firstLine(ctx, "nft", "--version"))
	}
	return lines, nil
}

func firstLine(ctx context.Context, program string, args ...string) string {
	out, err := exec.CommandContext(ctx, program, args...).Output()
	if len(out) == 0 {
		return fmt.Sprintf("unknown (%v)", err)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}
