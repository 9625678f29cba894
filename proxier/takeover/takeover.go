// Package takeover moves a node from kube-proxy to this proxy without losing a connection. docs/migrating.md is its manual.
//
// kube-proxy's rules stay until all of the first sync is in the kernel. Meanwhile our rules yield: they leave a frontend's
// new flows to kube-proxy's rules. At first they yield all frontends. If some cannot be written, they then yield only those.
// At the end kube-proxy's rules are removed. On a node with Calico, the take-over first waits for Calico's agent, Felix.
package takeover

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"
	k8swait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
)

// Kernel is what the Feature needs of the kernel.
type Kernel struct {
	// KubeProxy stands for the rules that kube-proxy has left.
	KubeProxy interface {
		// Serving reports whether those rules forward Service traffic by themselves, without IPVS.
		Serving() (bool, error)
		Remove() error
	}
	FelixRules func() (FelixRules, error)
	// Device is kube-ipvs0.
	Device interface {
		Ensure() error
		Addresses() ([]netip.Addr, error)
	}
}

// Feature is the take-over.
//
// Its life cycle is YieldAll → (YieldListed →) YieldNone → kube-proxy's rules are removed.
// It starts at YieldNone if kube-proxy's rules do not serve, and never moves back.
type Feature struct {
	feature.Base
	kernel Kernel
	loop   feature.Loop

	yield Yield
	// listed holds the virtual servers that this feature counts in the set Yielded.
	listed sets.Set[ipvs.Key]
	// done is raised once kube-proxy's rules may be removed.
	done wait.Signal
}

// New returns the Feature.
func New(kernel Kernel) *Feature {
	return &Feature{kernel: kernel, listed: sets.New[ipvs.Key](), done: wait.NewSignal()}
}

// Start waits for Calico's Felix if need be. It then has our rules yield all frontends, if kube-proxy's
// rules still serve. Otherwise our rules would take a Service's flows before that Service is written.
func (f *Feature) Start(ctx context.Context, loop feature.Loop) error {
	f.loop = loop
	if err := f.awaitFelix(ctx); err != nil {
		return err
	}
	serving, err := f.kernel.KubeProxy.Serving()
	if err != nil {
		return fmt.Errorf("prepare the kernel: %w", err)
	}
	loop.SetOtherProxyForwards(serving)
	f.yield = YieldNone
	if serving {
		f.yield = YieldAll
	}
	return nil
}

// Rules implements feature.Feature.
func (f *Feature) Rules() netfilter.Extension { return Rules{Yield: f.yield} }

// AfterWrites takes the next step of the life cycle, if the sync has come far enough. The proxy is not ready while our rules yield.
func (f *Feature) AfterWrites(sync *feature.Sync) {
	startup := sync.Startup
	if startup == nil {
		return
	}
	for key := range f.listed {
		if !startup.Behind.Has(key) {
			f.listed.Delete(key)
			f.loop.CountElement(yielded(key), -1)
			sync.Again = true
		}
	}
	switch {
	case len(startup.Behind) == 0 && f.yield != YieldNone:
		f.yield = YieldNone
		startup.NotReady = true
		sync.Again = true
	case len(startup.Behind) == 0:
		f.done.Raise()
	case f.yield == YieldAll && !startup.WaitsForTurn:
		f.yieldOnlyThoseBehind(sync)
	}
}

func yielded(key ipvs.Key) netfilter.Element {
	return netfilter.Element{Set: Yielded, Key: key}
}

// yieldOnlyThoseBehind adds the virtual servers that do not forward yet to the set Yielded. Once the kernel has all those elements,
// it moves to YieldListed, which takes over the other virtual servers. Otherwise one Service that
// cannot be written would keep all Services on kube-proxy's rules, which nobody updates.
func (f *Feature) yieldOnlyThoseBehind(sync *feature.Sync) {
	allListed := true
	for key := range sync.Startup.Behind {
		if !f.listed.Has(key) {
			f.listed.Insert(key)
			f.loop.CountElement(yielded(key), 1)
			sync.Again = true
		}
		allListed = allListed && f.loop.Element(yielded(key)).Present
	}
	if allListed {
		f.loop.Report().Log.Warn("kube-proxy's rules stay, and serve the addresses that are not yet programmed", zap.Int("virtualServers", len(f.listed)))
		f.yield = YieldListed
		sync.Again = true
	}
}

// removalPause is the wait between two tries to remove kube-proxy's rules.
const removalPause = 10 * time.Second

// Run removes kube-proxy's rules once ours have taken their place.
func (f *Feature) Run(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-f.done:
	}
	_ = k8swait.PollUntilContextCancel(ctx, removalPause, true, func(context.Context) (removed bool, _ error) {
		err := f.kernel.KubeProxy.Remove()
		if err != nil {
			f.loop.Report().Log.Error("Cannot remove kube-proxy's rules; will retry", zap.Error(err))
		}
		return err == nil, nil
	})
	f.loop.Post(ctx, func() { f.loop.SetOtherProxyForwards(false) })
}

// Finished is the Feature of a node whose take-over has ended. It waits for nothing and writes nothing, so a dry run can use it.
type Finished struct{ feature.Base }

// Rules implements feature.Feature.
func (Finished) Rules() netfilter.Extension { return Rules{Yield: YieldNone} }
