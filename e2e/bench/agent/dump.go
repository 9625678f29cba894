package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// dump times ipvsctl-dump as an operator runs it in the proxy's pod.
func (t *trial) dump(ctx context.Context) error {
	if err := t.quietWith(noAudit); err != nil {
		return err
	}
	for _, c := range []struct {
		figure report.Figure
		args   []string
		lines  int // at least
	}{
		{report.Dump, nil, 2 * t.Services},
		{report.DumpOne, []string{"default/kubernetes"}, 3},
		{report.DumpDiff, []string{"--diff"}, 1},
	} {
		cmd := exec.CommandContext(ctx, programPath, append([]string{"ipvsctl-dump"}, c.args...)...)
		began := time.Now()
		out, err := cmd.Output()
		if lines := bytes.Count(out, []byte("\n")); err != nil || lines < c.lines {
			return fmt.Errorf("%s ended with %v after %d lines: %.300s", cmd, cmd.ProcessState, lines, out)
		}
		t.record(c.figure, time.Since(began).Seconds())
		if c.figure == report.Dump {
			t.record(report.DumpMemory, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024)
		}
	}
	return nil
}
