package report

import (
	"strings"
	"testing"
)

func wantRows(t *testing.T, run Run, rows ...string) {
	t.Helper()
	got := run.Markdown()
	for _, want := range rows {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func measured(f Figure, c Contender, services int, value float64) Result {
	return Result{Figure: f, Contender: c, Services: services, Samples: []float64{value}}
}

func TestPacketsAreJudgedByTheirMean(t *testing.T) {
	run := Run{Results: []Result{
		measured(ViaService, Ours, 100, 100), measured(ViaService, NFTables, 100, 100),
		measured(MeanViaService, Ours, 100, 150), measured(MeanViaService, NFTables, 100, 120),
		measured(MeanStraight, Ours, 100, 102), measured(MeanStraight, NFTables, 100, 100),
		measured(MeanExchange, Ours, 100, 50), measured(MeanExchange, NFTables, 100, 40),
		measured(OffloadedExchange, Ours, 100, 32), measured(OffloadShortConnection, Ours, 100, 165),
	}}
	wantRows(t, run,
		"| A connection through a Service, the mean: ours / nftables mode | 100 | 1.25 | at most 1.12 | missed |",
		"| A connection straight to a pod, the mean: ours / nftables mode | 100 | 1.02 | at most 1.03 | met |",
		"| An exchange in a long flow: ours with offload / nftables mode | 100 | 0.8 | at most 0.85 | met |",
		"| A short connection: ours with offload / ours without | 100 | 1.1 | at most 1.05 | missed |",
	)
}
