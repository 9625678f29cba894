// Package rejected turns the kernel's counts of refused and dropped packets into metrics and log lines, by Service.
// The rules that count are netfilter's (netfilter/rejections.go). docs/rejections.md describes the reasons and the limits.
package rejected

import (
	"context"
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// pollPeriod is how often the kernel's counts are read.
const pollPeriod = 5 * time.Second

// Kernel is what the feature asks of the kernel. *netfilter.Client implements it.
type Kernel interface {
	CheckCounting() error
	RejectedCounts() ([]netfilter.Count, error)
}

// Feature reads the counts beside the loop, and has the loop name their Services.
// It never reads the kernel's list of clients, so its cost does not depend on how many clients are rejected.
type Feature struct {
	feature.Base
	kernel Kernel
	loop   feature.Loop
	series *series
}

// New returns the Feature.
func New(kernel Kernel) *Feature { return &Feature{kernel: kernel} }

// Start implements feature.Feature.
func (f *Feature) Start(_ context.Context, loop feature.Loop) error {
	f.loop = loop
	f.series = newSeries(loop.Report())
	return nil
}

// Run polls the kernel until ctx ends. What the first poll finds was rejected before this process started, and is not reported.
func (f *Feature) Run(ctx context.Context) {
	if err := f.kernel.CheckCounting(); err != nil {
		f.loop.Report().Log.Warn("Rejected packets are not counted: " + err.Error())
		return
	}
	var last lastCounts
	for {
		counts, err := f.kernel.RejectedCounts()
		if err != nil {
			f.loop.Report().Failed(metrics.Rules, err)
		} else if grown := last.advance(counts); len(grown) > 0 {
			f.loop.Post(ctx, func() { f.report(grown, time.Now()) })
		}
		if !wait.Sleep(ctx, wait.UntilPoll(pollPeriod)) {
			return
		}
	}
}

// BeforeWrites removes the series of the Services that were deleted.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	for _, change := range sync.Planned {
		if change.Service == nil {
			f.series.remove(change.Name)
		}
	}
}

// report adds the new packets of each counter to its Service's series. It runs on the loop.
func (f *Feature) report(grown []netfilter.Count, now time.Time) {
	var addrs []netip.Addr
	for _, count := range grown {
		if count.Reason == netfilter.UndeclaredPort {
			addrs = append(addrs, count.Destination.Addr.Addr())
		}
	}
	byAddr := f.loop.OwnersOfAddresses(addrs)

	rejections := make([]rejection, len(grown))
	for i, count := range grown {
		var service cluster.Name
		if count.Reason == netfilter.UndeclaredPort {
			service = byAddr[count.Destination.Addr.Addr()]
		} else {
			service = f.loop.Owner(count.Destination)
		}
		rejections[i] = rejection{service: service, reason: count.Reason, packets: count.Packets}
	}
	f.series.add(rejections, now)
}
