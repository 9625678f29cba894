// Package report holds the benchmark's results, and shows them as Markdown and SVG.
package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A Contender is what is measured.
type Contender string

// The contenders.
const (
	Ours     Contender = "ipvs-proxy"
	Released Contender = "ipvs-proxy released"
	IPVS     Contender = "kube-proxy ipvs"
	NFTables Contender = "kube-proxy nftables"
	Floor    Contender = "kernel floor"
	// MachineNFT is the nftables mode once more, with this machine's nft in place of the newest.
	MachineNFT Contender = "kube-proxy nftables, this machine's nft"
)

// contenders are the columns of the first table. Released and MachineNFT each have a table of their own.
var contenders = []Contender{Ours, IPVS, NFTables, Floor}

// IsKubeProxy reports whether c is one of kube-proxy's modes.
func (c Contender) IsKubeProxy() bool { return c == IPVS || c.IsNFTablesMode() }

// IsNFTablesMode reports whether c is kube-proxy's nftables mode, with any nft.
func (c Contender) IsNFTablesMode() bool { return c == NFTables || c == MachineNFT }

// A Figure is a measured quantity.
type Figure struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
}

var figures []Figure // in the table's order

func figure(name, unit string) Figure {
	figures = append(figures, Figure{name, unit})
	return Figure{name, unit}
}

// The figures.
var (
	Change          = figure("Change, until the first connection", "ms")
	APIWrite        = figure("The API write alone", "ms")
	ChangeCPU       = figure("CPU per change", "ms")
	ColdStart       = figure("Cold start", "s")
	ColdQuiet       = figure("Cold start, until the proxy is quiet", "s")
	FirstBoot       = figure("Cold start, with modules to load", "s")
	Restart         = figure("Restart, until a change lands", "s")
	RestartWrites   = figure("Kernel writes at a restart", "writes")
	Memory          = figure("Peak memory", "MiB")
	Rate            = figure("New connections", "per second")
	ViaService      = figure("A connection through a Service", "instructions")
	Straight        = figure("A connection straight to a pod", "instructions")
	LaterViaService = figure("A later packet through a Service", "instructions")
	LaterStraight   = figure("A later packet straight to a pod", "instructions")
	Ejection        = figure("A dead endpoint, until its last new connection", "s")
	DeadFailures    = figure("A dead endpoint, connections that fail in 40 s", "%")
	Survivors       = figure("Three nodes, connections that outlive their first", "of 1,000")
	FirstNodeBytes  = figure("Three nodes, through the first for a 100 MiB download", "MiB")
	RollingLosses   = figure("Three nodes, connections lost in a rolling update", "connections")
	AuditChange     = figure("Change during the audit", "ms")
	AuditP99        = figure("Change during the audit, 99th percentile", "ms")
	NoAuditP99      = figure("The same changes without it, 99th percentile", "ms")
	IdleCPU         = figure("Idle CPU", "% of one")
	RoundCPU        = figure("Idle CPU over a round of audits", "% of one")
	Dump            = figure("Dump of all Services", "s")
	DumpMemory      = figure("Dump, peak memory", "MiB")
	DumpOne         = figure("Dump of one Service", "s")
	DumpOneMemory   = figure("Dump of one Service, peak memory", "MiB")
	DumpChange      = figure("Change during a dump of all, the slowest", "ms")
	DumpDiff        = figure("Dump with --diff", "s")
	Burst           = figure("Burst of up to 1,000 changes", "s")
	BurstAPI        = figure("Burst, the API writes alone", "s")
	BurstCPU        = figure("Burst, CPU", "s")
	BigChange       = figure("One endpoint of 5,000", "ms")
	BigCPU          = figure("One endpoint of 5,000, CPU", "ms")
	UDPRemoval      = figure("UDP removal beside 200,000 flows", "ms")
	UDPCPU          = figure("UDP removal, CPU", "ms")
	DeleteAll       = figure("Deleting all Services", "s")
	DeleteAPI       = figure("Deleting, the API writes alone", "s")
	DeleteCPU       = figure("Deleting, CPU", "s")
	Guest           = figure("The guest", "set-up")
)

// The mean costs of traffic. ViaService and Straight are the fewest instructions that any one connection took.
// An exchange is one byte to the server and one byte back, on an open connection through a Service.
var (
	MeanViaService         = figure("A connection through a Service, the mean", "instructions")
	MeanStraight           = figure("A connection straight to a pod, the mean", "instructions")
	MeanExchange           = figure("An exchange in a long flow, the mean", "instructions")
	OffloadedExchange      = figure("An exchange in a long flow with offload, the mean", "instructions")
	OffloadShortConnection = figure("A short connection through a Service with offload, the mean", "instructions")
)

// The figures of port ranges and shares.
var (
	PortObjects       = figure("A Service with one port, in the kernel", "objects")
	RangeObjects      = figure("The same with a range of 10,000 ports", "objects")
	FirstRangeObjects = figure("The same as the node's first range", "objects")
	PortChange        = figure("Change of a Service with one port", "ms")
	RangeChange       = figure("Change of one with a range too", "ms")
	PortCPU           = figure("Change of a Service with one port, CPU", "ms")
	RangeCPU          = figure("Change of one with a range too, CPU", "ms")
	SmallShare300     = figure("A share beside 20 endpoints, worst error over 300 connections", "points")
	SmallShare1000    = figure("A share beside 20 endpoints, worst error over 1,000 connections", "points")
	BigShare300       = figure("A share beside 1,000 endpoints, worst error over 300 connections", "points")
	BigShare1000      = figure("A share beside 1,000 endpoints, worst error over 1,000 connections", "points")
)

// The figures of many dead endpoints, many sockets and many Nodes.
var (
	ManyDeadLongest = figure("50 of 200 endpoints die, the longest from a first lost SYN to the ejection", "s")
	ManyDeadAll     = figure("50 of 200 endpoints die, until all are ejected", "s")
	ManyDeadCPU     = figure("50 of 200 endpoints die, CPU", "s")
	DeadNodeAll     = figure("A node dies, until its 100 pods are ejected", "s")
	DeadNodeOpened  = figure("A node dies, opened meanwhile", "connections")
	DeadNodeFailed  = figure("A node dies, failed meanwhile", "connections")
	DeadNodeCPU     = figure("A node dies, CPU afterwards", "% of one")
	NoSocketsCPU    = figure("CPU at rest without UDP sockets", "% of one")
	SocketsCPU      = figure("CPU at rest beside 15,000 UDP sockets", "% of one")
	NoSocketsChange = figure("A new Service without UDP sockets", "ms")
	SocketsChange   = figure("A new Service beside 15,000 UDP sockets, the slowest", "ms")
	NoNodesCPU      = figure("With outlier detection, CPU at rest", "% of one")
	NodesStartCPU   = figure("Beside 5,000 Nodes, CPU during their first probes", "% of one")
	NodesCPU        = figure("Beside 5,000 Nodes, CPU at rest", "% of one")
	NoNodesMemory   = figure("With outlier detection, resident memory", "MiB")
	NodesMemory     = figure("Beside 5,000 Nodes, resident memory", "MiB")
	NoNodesPeak     = figure("With outlier detection, peak memory", "MiB")
	NodesPeak       = figure("Beside 5,000 Nodes, peak memory", "MiB")
	NodeStatuses    = figure("Statuses that the 5,000 Nodes post", "per second")
)

// A ChainCost is the figures of one of our base chains. They include the chains that the base chain jumps to.
type ChainCost struct {
	Chain                                                string
	ViaService, Straight, LaterViaService, LaterStraight Figure
}

// ChainCosts has the chains that a pod's packets can cross, in the order in which the benchmark deletes them.
var ChainCosts = func() (all []ChainCost) {
	for _, chain := range []string{
		"guard-prerouting", "verdict-input", "guard-output", "verdict-output", "classify-output", "classify-prerouting", "masquerade-postrouting",
	} {
		all = append(all, ChainCost{
			chain, figure(chain+", in a connection through a Service", "instructions"), figure(chain+", in one straight to a pod", "instructions"),
			figure(chain+", in a later packet through a Service", "instructions"), figure(chain+", in a later one straight to a pod", "instructions"),
		})
	}
	return all
}()

// The Rest figures are measured with all ChainCosts chains deleted or emptied. What remains is IPVS, conntrack and NAT,
// with one rule that keeps conntrack and NAT on. The Lookup figures are the cost of one added rule.
var (
	RestViaService = figure("Without those chains, a connection through a Service", "instructions")
	RestStraight   = figure("Without those chains, a connection straight to a pod", "instructions")
	IPSetLookup    = figure("A rule that misses in an ipset", "instructions")
	SetLookup      = figure("A rule that misses in an nftables set", "instructions")
)

func (f Figure) String() string { return fmt.Sprintf("%s (%s)", f.Name, f.Unit) }

// A Result is the samples of one figure, or the reason why there are none.
type Result struct {
	Figure    Figure    `json:"figure"`
	Contender Contender `json:"contender"`
	Services  int       `json:"services"`
	Samples   []float64 `json:"samples,omitempty"`
	Failure   string    `json:"failure,omitempty"`
}

// String returns a line for the terminal.
func (r Result) String() string {
	line := fmt.Sprintf("%-19s %6d  %s: %s", r.Contender, r.Services, r.Figure, r.spread())
	if r.Failure != "" {
		line += ": " + strconv.Quote(r.Failure)
	}
	return line
}

func (r Result) spread() string {
	switch len(r.Samples) {
	case 0:
		return "failed"
	case 1:
		return number(r.Samples[0])
	}
	return fmt.Sprintf("%s (%s–%s, n=%d)", number(Median(r.Samples)), number(slices.Min(r.Samples)), number(slices.Max(r.Samples)), len(r.Samples))
}

// A Run is the results of one or more invocations.
type Run struct {
	Setup   []string `json:"setup"` // hardware and versions
	Results []Result `json:"results"`
	// Baseline is the commit that ran as the contender Released. It is empty if the latest release ran.
	Baseline string `json:"baseline,omitempty"`
}

// releasedName says which program the contender Released was.
func (r *Run) releasedName() string {
	if r.Baseline != "" {
		return "commit " + r.Baseline
	}
	return "the release"
}

func isOfReleased(result Result) bool { return result.Contender == Released }

// Add records a result. It replaces an earlier result of the same figure, contender and size.
func (r *Run) Add(result Result) {
	if i := r.index(result.Figure, result.Contender, result.Services); i >= 0 {
		r.Results[i] = result
		return
	}
	r.Results = append(r.Results, result)
}

// Merge adds a later run. If the runs measured different programs as Released, only the later program's results stay.
func (r *Run) Merge(later Run) {
	if later.Baseline != r.Baseline && slices.ContainsFunc(later.Results, isOfReleased) {
		r.Results = slices.DeleteFunc(r.Results, isOfReleased)
		r.Baseline = later.Baseline
	}
	for _, line := range later.Setup {
		if !slices.Contains(r.Setup, line) {
			r.Setup = append(r.Setup, line)
		}
	}
	for _, result := range later.Results {
		r.Add(result)
	}
}

func (r *Run) index(f Figure, c Contender, services int) int {
	return slices.IndexFunc(r.Results, func(x Result) bool { return x.Figure == f && x.Contender == c && x.Services == services })
}

// spread returns a table's cell, which is empty if the figure was not measured.
func (r *Run) spread(f Figure, c Contender, services int) string {
	if i := r.index(f, c, services); i >= 0 {
		return r.Results[i].spread()
	}
	return ""
}

func (r *Run) samples(f Figure, c Contender, services int) []float64 {
	if i := r.index(f, c, services); i >= 0 {
		return r.Results[i].Samples
	}
	return nil
}

func (r *Run) median(f Figure, c Contender, services int) float64 {
	return Median(r.samples(f, c, services))
}

func (r *Run) sizes() []int {
	var sizes []int
	for _, result := range r.Results {
		sizes = append(sizes, result.Services)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// Median returns the middle of the samples, or NaN if there are none.
func Median(samples []float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Percentile returns the smallest sample that p percent do not exceed, or NaN if there are none.
func Percentile(samples []float64, p int) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(samples))[max(0, (p*len(samples)+99)/100-1)]
}

func number(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
