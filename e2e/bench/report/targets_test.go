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

func TestTargetsUnderStress(t *testing.T) {
	var run Run
	for f, value := range map[Figure]float64{
		ManyDeadLongest: 2.5, ManyDeadCPU: 1, DeadNodeAll: 2, DeadNodeFailed: 1, DeadNodeCPU: 4,
		NoSocketsCPU: 0.5, SocketsCPU: 1, NoSocketsChange: 20, SocketsChange: 50,
		NoNodesCPU: 1, NodesStartCPU: 5, NodesCPU: 1.5, NoNodesMemory: 30, NodesMemory: 40, NoNodesPeak: 32, NodesPeak: 62,
		FirstBoot: 2, Memory: 50, ChangeCPU: 5,
	} {
		run.Add(measured(f, Ours, 100, value))
	}
	run.Add(measured(FirstBoot, IPVS, 100, 12))
	run.Add(measured(Memory, Released, 100, 40))
	run.Add(measured(ChangeCPU, Released, 100, 5))
	wantRows(t, run,
		"first lost SYN to its ejection | 100 | 2.5 | at most 2 | missed |",
		"die: seconds of CPU | 100 | 1 | at most 3 | met |",
		"until all its pods are ejected | 100 | 2 | at most 3 | met |",
		"dies: connections that fail | 100 | 1 | at most 0 | missed |",
		"for probing afterwards | 100 | 4 | at most 10 | met |",
		"sockets: CPU at rest / without them | 100 | 2 | at most 1.5 | missed |",
		"sockets: the longest delay of a change, in medians without them | 100 | 1.5 | at most 3 | met |",
		"Nodes: CPU at rest / without them | 100 | 1.5 | at most 2 | met |",
		"Nodes: MiB more at rest | 100 | 10 | at most 20 | met |",
		"Nodes: MiB more at the peak | 100 | 30 | at most 20 | missed |",
		"to load: IPVS mode / ours | 100 | 6 | at least 7 | missed |",
		"Peak memory: ours / the release's | 100 | 1.25 | at most 1.2 | missed |",
		"CPU per change: ours / the release's | 100 | 1 | at most 1.2 | met |",
	)
	if strings.Contains(run.Markdown(), "an upper bound") {
		t.Error("the upper bound of the CPU beside Nodes is judged, although the CPU at rest was measured")
	}
}

func TestTheFirstProbesOfNodesBoundTheCPUAtRest(t *testing.T) {
	wantRows(t, Run{Results: []Result{measured(NoNodesCPU, Ours, 100, 1), measured(NodesStartCPU, Ours, 100, 5)}},
		"an upper bound of that at rest | 100 | 5 | at most 2 | missed |")
}

func TestMarkdownComparesTheVersionsOfNFT(t *testing.T) {
	wantRows(t, Run{Results: []Result{measured(Change, NFTables, 100, 300), measured(Change, MachineNFT, 100, 1200)}},
		"| The newest nft | This machine's nft |", "| 100 | 300 | 1200 | 0.25 |\n")
}
