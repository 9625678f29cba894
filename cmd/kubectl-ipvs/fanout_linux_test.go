package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

// BenchmarkThreeHundredNodes runs the binary against 300 stand-in nodes that each take 200 ms, for a Service with 100
// endpoints. The targets are 5 s and 100 MiB for each command.
func BenchmarkThreeHundredNodes(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "kubectl-ipvs")
	if out, err := exec.Command("go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	web := newWebCluster(b, 300, 100, webService())
	var rejections output.Rejections
	var connections []output.Connection
	for i := range 100 {
		client := fmt.Sprintf("10.1.%d.1", i)
		rejections.Rejections = append(rejections.Rejections, rejection(client, "no_endpoint", 1))
		connections = append(connections, output.Connection{Client: netip.MustParseAddrPort(client + ":1000"), VirtualServer: webFrontend})
	}
	for _, c := range []struct {
		command string
		answer  execResult
	}{
		{"status", jsonResult(readyStatus)},
		{"explain web", web.explainOn(b.Context(), "node000", []string{"shop/web"})},
		{"rejected", jsonResult(rejections)},
		{"top web", jsonResult(webTable(slices.Repeat([]uint64{5}, 100), slices.Repeat([]float64{0.01}, 100)))},
		{"connections web", jsonResult(connections...)},
	} {
		web.dump = func(context.Context, string, []string) execResult {
			time.Sleep(200 * time.Millisecond)
			return c.answer
		}
		b.Run(strings.Fields(c.command)[0], func(b *testing.B) {
			var peakKiB int64
			for b.Loop() {
				command := exec.Command(binary, append(strings.Fields(c.command), "--kubeconfig", web.kubeconfig)...)
				peakKiB = max(peakKiB, runAndMeasure(b, command))
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/answer")
			b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
		})
	}
}

// runAndMeasure runs a command, and returns its peak resident memory in KiB, as last read before it ended. getrusage would not
// do: its figure includes the memory of this process, which the child shares until exec.
func runAndMeasure(b *testing.B, command *exec.Cmd) (peakKiB int64) {
	var out strings.Builder
	command.Stdout = &out
	command.Stderr = &out
	if err := command.Start(); err != nil {
		b.Fatal(err)
	}
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", command.Process.Pid))
		_, figure, running := strings.Cut(string(status), "VmHWM:")
		if !running {
			break
		}
		_, _ = fmt.Sscan(figure, &peakKiB)
		time.Sleep(5 * time.Millisecond)
	}
	if err := command.Wait(); err != nil { // the status is 1 if any node has not answered
		b.Fatalf("%v: %s", err, &out)
	}
	return peakKiB
}
