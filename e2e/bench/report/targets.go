package report

import (
	"fmt"
	"math"
	"slices"
)

// The sizes that the targets name.
const (
	small = 100
	large = 10_000
)

// A comparison is a target's measured value and its bound. The value is NaN if a figure is missing.
type comparison struct {
	target  string
	value   float64
	atLeast bool
	bound   float64
}

func (c comparison) met() bool {
	if c.atLeast {
		return c.value >= c.bound
	}
	return c.value <= c.bound
}

// sameAsRelease is the largest ratio to the peer Released for figures that must not get worse. The margin allows for noise.
const sameAsRelease = 1.2

// comparisons returns every target whose figures were measured at a size.
func (r *Run) comparisons(n int) []comparison {
	ours := func(f Figure) float64 { return r.median(f, Ours, n) }
	lead := func(f Figure) float64 { return r.bestPeer(f, n) / ours(f) }
	againstRelease := func(name string, f Figure) comparison {
		return comparison{name + ": ours / " + r.releasedName() + "'s", ours(f) / r.median(f, Released, n), false, sameAsRelease}
	}
	all := []comparison{
		{"Change: best peer / ours", lead(Change), true, 50},
		{"CPU per change: best peer / ours", lead(ChangeCPU), true, 50},
		{"Cold start: best peer / ours", lead(ColdStart), true, 5},
		{"Restart: best peer / ours", lead(Restart), true, 3},
		{"Cold start: IPVS mode / ours", r.median(ColdStart, IPVS, n) / ours(ColdStart), true, 5},
		{"Cold start with modules to load: IPVS mode / ours", r.median(FirstBoot, IPVS, n) / ours(FirstBoot), true, 7},
		{"Restart: IPVS mode / ours", r.median(Restart, IPVS, n) / ours(Restart), true, 5},
		againstRelease("Change", Change),
		againstRelease("CPU per change", ChangeCPU),
		againstRelease("Peak memory", Memory),
		againstRelease("CPU at rest", NoSocketsCPU),
		againstRelease("Idle CPU", IdleCPU),
		againstRelease("Idle CPU over a round of audits", RoundCPU),
		{"A connection through a Service, the mean: ours / nftables mode", ours(MeanViaService) / r.median(MeanViaService, NFTables, n), false, 1.12},
		{"A connection straight to a pod, the mean: ours / nftables mode", ours(MeanStraight) / r.median(MeanStraight, NFTables, n), false, 1.03},
		{"An exchange in a long flow: ours with offload / nftables mode", ours(OffloadedExchange) / r.median(MeanExchange, NFTables, n), false, 0.85},
		{"A short connection: ours with offload / ours without", ours(OffloadShortConnection) / ours(MeanViaService), false, 1.05},
		{"Kernel writes at a restart", ours(RestartWrites), false, 0},
		{"Peak memory: ours / best peer", 1 / lead(Memory), false, 0.5},
		{"Change during the audit: 99th percentile / median without", ours(AuditP99) / ours(Change), false, 3},
		againstRelease("Dump of one Service", DumpOne),
		{"Dump of one Service: MiB", ours(DumpOneMemory), false, 25},
		{"Change during a dump: the longest delay, in medians", ours(DumpChange)/ours(Change) - 1, false, 3},
		{"A dead endpoint: seconds until its last new connection", ours(Ejection), false, 2},
		{"A dead endpoint: % of connections that fail", ours(DeadFailures), false, 0},
		{"Direct return: connections of 1,000 that outlive their first node", ours(Survivors), true, 1000},
		{"Direct return: bytes through the first node, % of the nftables mode's", 100 * ours(FirstNodeBytes) / r.median(FirstNodeBytes, NFTables, n), false, 3},
		{"Direct return: connections lost in a rolling update", ours(RollingLosses), false, 0},
		{"A range of 10,000 ports: kernel objects that it adds / those of one port", ours(RangeObjects)/ours(PortObjects) - 1, false, 2},
		{"A range of 10,000 ports: time that it adds to a change / that of one port", ours(RangeChange)/ours(PortChange) - 1, false, 2},
		{"A range of 10,000 ports: CPU that it adds to a change / that of one port", ours(RangeCPU)/ours(PortCPU) - 1, false, 2},
		{"A share beside 20 endpoints: points of error over any 1,000 connections", ours(SmallShare1000), false, 3},
		{"A share beside 1,000 endpoints: points of error over any 1,000 connections", ours(BigShare1000), false, 3},
		{"50 of 200 endpoints die: seconds from an endpoint's first lost SYN to its ejection", ours(ManyDeadLongest), false, 2},
		{"50 of 200 endpoints die: seconds of CPU", ours(ManyDeadCPU), false, 3},
		{"A node dies: seconds until all its pods are ejected", ours(DeadNodeAll), false, 3},
		{"A node dies: connections that fail", ours(DeadNodeFailed), false, 0},
		{"A node dies: % of a CPU for probing afterwards", ours(DeadNodeCPU), false, 10},
		{"15,000 UDP sockets: CPU at rest / without them", ours(SocketsCPU) / ours(NoSocketsCPU), false, 1.5},
		{"15,000 UDP sockets: the longest delay of a change, in medians without them", ours(SocketsChange)/ours(NoSocketsChange) - 1, false, 3},
		{"5,000 Nodes: CPU at rest / without them", ours(NodesCPU) / ours(NoNodesCPU), false, 2},
		{"5,000 Nodes: MiB more at rest", ours(NodesMemory) - ours(NoNodesMemory), false, 20},
		{"5,000 Nodes: MiB more at the peak", ours(NodesPeak) - ours(NoNodesPeak), false, 20},
	}
	if math.IsNaN(ours(NodesCPU)) {
		all = append(all, comparison{"5,000 Nodes: CPU during their first probes / without them, an upper bound of that at rest", ours(NodesStartCPU) / ours(NoNodesCPU), false, 2})
	}
	if peer := r.samples(Rate, IPVS, n); len(peer) > 0 {
		all = append(all, comparison{"New connections: ours / IPVS mode (bound: its slowest repeat)", ours(Rate) / Median(peer), true, slices.Min(peer) / Median(peer)})
	}
	if n >= large {
		smallest := slices.IndexFunc(r.sizes(), func(size int) bool { return size == n || len(r.samples(Ejection, Ours, size)) > 0 })
		all = append(all, comparison{"Change: ours / ours at 100", ours(Change) / r.median(Change, Ours, small), false, 1.5},
			comparison{"A dead endpoint: ours / ours at the smallest size", ours(Ejection) / r.median(Ejection, Ours, r.sizes()[smallest]), false, 1.5})
	}
	if n == large {
		all = append(all, comparison{"Cold start: ours / floor", ours(ColdStart) / r.median(ColdStart, Floor, n), false, 2})
	}
	if n > large {
		growth := func(f Figure, c Contender) float64 { return r.median(f, c, n) / r.median(f, c, large) }
		for _, f := range []Figure{ColdStart, Memory} {
			all = append(all, comparison{fmt.Sprintf("%s: growth from 10,000 (bound: that of the floor's time)", f.Name), growth(f, Ours), false, growth(ColdStart, Floor)})
		}
	}
	return slices.DeleteFunc(all, func(c comparison) bool { return math.IsNaN(c.value) || math.IsNaN(c.bound) })
}

// bestPeer returns the lower of the medians of kube-proxy's two modes. It returns NaN unless
// both modes were measured, since the missing mode might be the better.
func (r *Run) bestPeer(f Figure, services int) float64 {
	return min(r.median(f, IPVS, services), r.median(f, NFTables, services))
}
