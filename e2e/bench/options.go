package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
)

// fullSize is the largest size at which a contender takes every step.
const fullSize = 10_000

// An nftChoice says which nft kube-proxy runs.
type nftChoice string

const (
	newestNFT  nftChoice = "newest"
	machineNFT nftChoice = "machine"
	bothNFTs   nftChoice = "both" // the newest, and the peer report.MachineNFT too
)

type options struct {
	sizes, ratePeerSizes, extrasSizes []int
	peers                             []report.Contender
	peerMax                           int
	extras                            []job.Step
	only                              []selection
	nft                               nftChoice
	baseline                          string // a git revision that replaces the latest release
	out, proxy                        string
	merge                             []string
	profile                           bool
}

func parseOptions(args []string) options {
	o := options{sizes: []int{100, 500}, peers: []report.Contender{report.IPVS, report.NFTables}, extras: job.Extras, nft: newestNFT}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.Func("sizes", "numbers of Services (default 100,500)", listOf(&o.sizes, parseSize))
	flags.Func("peers", "some of ipvs,nftables,released, or none (default ipvs,nftables)", listOf(&o.peers, parsePeer))
	flags.StringVar(&o.baseline, "baseline", "", "a commit to measure as the peer released, in place of the latest release")
	flags.IntVar(&o.peerMax, "peer-max", 2000, "the largest size for kube-proxy")
	flags.Func("rate-peer-sizes", "larger sizes at which the IPVS mode runs for its connection rate", listOf(&o.ratePeerSizes, parseSize))
	flags.Func("extras-size", "the size at which to measure the extras", listOf(&o.extrasSizes, parseSize))
	flags.Func("extras", fmt.Sprint("some of ", job.Extras, " (default all)"), listOf(&o.extras, parseExtra))
	flags.Func("only", "the steps to keep, each at every size or at one, such as change,restart:2000 (default all)", listOf(&o.only, parseSelection))
	flags.Func("nft", "the nft for kube-proxy: newest, machine or both (default newest)", func(word string) error {
		o.nft = nftChoice(word)
		if all := []nftChoice{newestNFT, machineNFT, bothNFTs}; !slices.Contains(all, o.nft) {
			return fmt.Errorf("%q is none of %v", word, all)
		}
		return nil
	})
	flags.Func("merge", "results to merge, in place of measuring", listOf(&o.merge, func(s string) (string, error) { return s, nil }))
	flags.StringVar(&o.out, "out", "dist/bench", "the folder for the results")
	flags.StringVar(&o.proxy, "proxy", "", "a binary to measure in place of ./cmd/ipvs-proxy")
	flags.BoolVar(&o.profile, "profile", false, "save CPU profiles of ipvs-proxy, which disturbs its figures")
	_ = flags.Parse(args) // Parse exits on an error
	slices.Sort(o.sizes)
	o.sizes = slices.Compact(o.sizes)
	if i := slices.Index(o.peers, report.NFTables); i >= 0 && o.nft == bothNFTs {
		o.peers = slices.Insert(o.peers, i+1, report.MachineNFT)
	}
	if o.baseline != "" && !slices.Contains(o.peers, report.Released) {
		o.peers = append(o.peers, report.Released)
	}
	return o
}

// release returns what to build for the peer Released: the baseline commit, or else the latest release.
func (o options) release(ctx context.Context) (fetch.Release, error) {
	if o.baseline == "" {
		return fetch.LatestRelease(), nil
	}
	return fetch.ReleaseAt(ctx, o.baseline)
}

func listOf[T any](list *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*list = nil
		if text == "none" {
			return nil
		}
		for word := range strings.SplitSeq(text, ",") {
			value, err := parse(word)
			if err != nil {
				return err
			}
			*list = append(*list, value)
		}
		return nil
	}
}

func parseSize(word string) (int, error) {
	n, err := strconv.Atoi(word)
	if err != nil || n < 1 || n > fleet.MaxServices {
		return 0, fmt.Errorf("%q is not a number from 1 to %d", word, fleet.MaxServices)
	}
	return n, nil
}

func parsePeer(word string) (report.Contender, error) {
	if word == "released" {
		return report.Released, nil
	}
	if peer := report.Contender("kube-proxy " + word); peer.IsKubeProxy() {
		return peer, nil
	}
	return "", fmt.Errorf("%q is none of ipvs, nftables and released", word)
}

func parseExtra(word string) (job.Step, error) {
	if !slices.Contains(job.Extras, job.Step(word)) {
		return "", fmt.Errorf("%q is none of %v", word, job.Extras)
	}
	return job.Step(word), nil
}

// directJobs returns the jobs that measure direct return on three nodes. They run while the cluster has no other Service.
func (o options) directJobs() (jobs []job.Job) {
	for _, c := range []report.Contender{report.NFTables, report.Ours} {
		if c == report.Ours || slices.Contains(o.peers, c) {
			jobs = append(jobs, job.Job{Contender: c, Services: 1, Steps: []job.Step{job.Direct}})
		}
	}
	return jobs
}

// firstBootSize returns the size for the step FirstBoot: the largest size at which kube-proxy runs.
func (o options) firstBootSize() (size int) {
	for _, n := range o.sizes {
		if n <= o.peerMax {
			size = n
		}
	}
	return size
}

// jobs returns what to run at a size. The release and the tree are last, since they may delete the Services.
func (o options) jobs(n int) []job.Job {
	steps := []job.Step{job.ColdStart, job.Rate, job.Change, job.Restart, job.Memory}
	changes := 31
	if n > fullSize {
		steps = []job.Step{job.ColdStart, job.Change, job.Restart, job.Memory}
		changes = 9
	}
	jobs := []job.Job{{Contender: report.Floor, Services: n, Steps: []job.Step{job.Floor}}}
	for _, c := range append(slices.Clone(o.peers), report.Ours) {
		if n == o.sizes[0] && c != report.MachineNFT && (n <= o.peerMax || !c.IsKubeProxy()) {
			jobs = append(jobs, job.Job{Contender: c, Services: n, Steps: []job.Step{job.Packets}})
		}
		if n == o.firstBootSize() {
			jobs = append(jobs, job.Job{Contender: c, Services: n, Steps: []job.Step{job.FirstBoot}, Profile: o.profile && c == report.Ours})
		}
	}
	if n == o.sizes[0] {
		jobs = append(jobs, job.Job{Contender: report.Ours, Services: n, Steps: []job.Step{job.ColdStart, job.PortRanges, job.Shares}, Changes: changes})
	}
	jobs = append(jobs, o.stressJobs(n)...)
	for _, peer := range o.peers {
		switch {
		case peer == report.NFTables && n <= o.peerMax:
			jobs = append(jobs, job.Job{Contender: peer, Services: n, Steps: append(slices.Clone(steps), job.DeadEndpoint), Changes: 3})
		case peer.IsKubeProxy() && n <= o.peerMax:
			jobs = append(jobs, job.Job{Contender: peer, Services: n, Steps: steps, Changes: 3})
		case peer == report.IPVS && slices.Contains(o.ratePeerSizes, n):
			jobs = append(jobs, job.Job{Contender: peer, Services: n, Steps: []job.Step{job.ColdStart, job.Rate}})
		}
	}
	ours := slices.Clone(steps)
	if n <= fullSize {
		ours = slices.Insert(ours, 1, job.RestartWrites)
	}
	ours = append(ours, o.extrasAt(n, job.ScaleExtras...)...)
	if slices.Contains(o.peers, report.Released) {
		jobs = append(jobs, job.Job{Contender: report.Released, Services: n, Steps: ours, Changes: changes})
	}
	// DeadEndpoint turns outlier detection on. It runs as late as possible, so that the other figures
	// are measured with detection off. Only DeleteAll comes after it.
	ours = slices.Clone(ours)
	if slices.Contains(ours, job.DeleteAll) {
		ours = slices.Insert(ours, len(ours)-1, job.DeadEndpoint)
	} else {
		ours = append(ours, job.DeadEndpoint)
	}
	return append(jobs, job.Job{Contender: report.Ours, Services: n, Steps: ours, Changes: changes, Profile: o.profile})
}

// extrasAt returns those of the given extras that run at a size.
func (o options) extrasAt(n int, extras ...job.Step) []job.Step {
	if !slices.Contains(o.extrasSizes, n) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(extras), func(extra job.Step) bool { return !slices.Contains(o.extras, extra) })
}

// stressJobs returns the jobs for job.StressExtras. Of kube-proxy, only the connections that a dead node makes fail can be compared.
// Only the tree runs beside many Nodes, because that takes minutes and is judged against the tree's own figures.
func (o options) stressJobs(n int) (jobs []job.Job) {
	add := func(c report.Contender, extras ...job.Step) {
		if steps := o.extrasAt(n, extras...); len(steps) > 0 {
			jobs = append(jobs, job.Job{Contender: c, Services: n, Steps: append([]job.Step{job.ColdStart}, steps...), Profile: o.profile && c == report.Ours})
		}
	}
	if slices.Contains(o.peers, report.NFTables) && n <= o.peerMax {
		add(report.NFTables, job.DeadNode)
	}
	if slices.Contains(o.peers, report.Released) {
		add(report.Released, job.HostSockets, job.ManyDead, job.DeadNode)
	}
	add(report.Ours, job.StressExtras...)
	return jobs
}
