package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// dump times ipvsctl-dump as an operator runs it in the proxy's pod.
func (t *trial) dump(ctx context.Context) error {
	if err := t.quietWith(noAudit); err != nil {
		return err
	}
	for _, c := range []struct {
		time, memory report.Figure
		args         []string
		lines, runs  int // the fewest lines that the dump must print, and how often it runs
	}{
		{report.Dump, report.DumpMemory, nil, 2 * t.Services, 1},
		{report.DumpOne, report.DumpOneMemory, []string{"default/kubernetes"}, 3, 3},
		{report.DumpDiff, report.Figure{}, []string{"--diff"}, 1, 1},
	} {
		var times, peaks []float64
		for range c.runs {
			took, peak, err := runDump(ctx, c.lines, c.args...)
			if err != nil {
				return err
			}
			times = append(times, took.Seconds())
			peaks = append(peaks, peak)
		}
		t.record(c.time, times...)
		if c.memory != (report.Figure{}) {
			t.record(c.memory, peaks...)
		}
	}
	return t.changesDuringDump(ctx)
}

// runDump runs ipvsctl-dump, and returns its duration and peak memory. It starts the dump through GNU time,
// because a direct child would inherit the agent's own peak memory.
func runDump(ctx context.Context, lines int, args ...string) (took time.Duration, peakMiB float64, err error) {
	const usage = "/run/dump.usage"
	cmd := exec.CommandContext(ctx, "/usr/bin/time", append([]string{"--format=%M", "--output=" + usage, programPath, "ipvsctl-dump"}, args...)...)
	began := time.Now()
	out, err := cmd.Output()
	took = time.Since(began)
	if err != nil || bytes.Count(out, []byte("\n")) < lines {
		return 0, 0, fmt.Errorf("%s ended with %v: %.300s", cmd, cmd.ProcessState, out)
	}
	text, readErr := os.ReadFile(usage)
	peakKiB, err := strconv.ParseFloat(string(bytes.TrimSpace(text)), 64)
	return took, peakKiB / 1024, errors.Join(readErr, err)
}

func (t *trial) changesDuringDump(ctx context.Context) error {
	done := make(chan error, 1)
	go func() {
		_, _, err := runDump(ctx, 2*t.Services)
		done <- err
	}()
	var latencies []float64
	for len(latencies) == 0 || len(done) == 0 {
		time.Sleep(100 * time.Millisecond)
		_, landed, err := t.change(ctx)
		if err != nil {
			return errors.Join(err, <-done)
		}
		latencies = append(latencies, milliseconds(landed))
	}
	t.record(report.DumpChange, slices.Max(latencies))
	return <-done
}
