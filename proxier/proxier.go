// Package proxier keeps the kernel in step with the cluster.
//
// It remembers what the kernel holds and what each Service's plan wants, and writes only the difference.
// One goroutine, the loop, owns that memory and writes every object of a Service. Workers run beside the loop. They read
// the kernel and pass the loop what they find. They also delete stale conntrack entries and repair sysctls.
// Start reading at loop.go, then sync.go, then stages.go.
package proxier

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

// Options is what a Proxier is made from.
type Options struct {
	Config *config.Config
	// IPv6 is set if the kernel can proxy that family too.
	IPv6 bool

	Store  *cluster.Store
	Kernel Kernel
	Prober *prober.Prober
	Ports  LocalPorts
	Checks healthChecks
	Log    *zap.Logger

	// The fields from here on may be left out.

	// Features are called in this order. Each serves only one Proxier.
	Features []feature.Feature
	// Predecessor stands for the rules that another proxy has left.
	Predecessor Predecessor
	Observer    metrics.Observer
	// Events must not block.
	Events func(metrics.Problem)
	// Ejections are the endpoints that a running proxy's outlier detection has ejected. They are for DryRun and PlanOnly,
	// which do not run long enough to find any.
	Ejections map[cluster.Name]plan.Ejections
}

// Proxier is the sync loop and its memory.
//
// Its invariant is that the memory holds the state that the kernel has reached, never the state that was only wanted.
// After any sequence of changes, failed writes and restarts, the kernel ends as a fresh start would have
// written it, apart from real servers that still drain. TestAnyHistoryEndsAsAFreshStart checks that.
//
// Any goroutine may call Status and the View methods.
type Proxier struct {
	// These fields never change, or are safe for any goroutine.
	config      *config.Config
	store       *cluster.Store
	kernel      Kernel
	predecessor Predecessor
	report      reporter
	inbox       inbox
	status      status

	// Only the loop may use the fields from here on.
	features     features
	services     *serviceTable
	servers      *serverTable
	shared       *sharedObjects
	devices      featureDevices
	stages       []stage
	healthChecks *healthCheckPorts
	flows        *staleFlows
	probes       *probes
	startup      startup
	progress     progress

	// wake is raised when work has been queued outside a sync, or a sync has left some.
	wake       wait.Signal
	retryTimer retryTimer
	repairedAt [metrics.Parts]time.Time
}

// New returns a Proxier that has touched nothing yet.
func New(options Options) *Proxier {
	report := reporter{metrics.Reporter{Log: options.Log, Observer: cmp.Or(options.Observer, metrics.Discard), Events: options.Events}}
	probes := &probes{requests: make(chan prober.Request, 1)}
	servers := newServerTable(options, probes, report)
	shared := newSharedObjects(options, servers, report)
	healthChecks := newHealthCheckPorts(options.Checks, servers, shared)
	services := newServiceTable(options, servers, shared, healthChecks, report)
	p := &Proxier{
		config:      options.Config,
		store:       options.Store,
		kernel:      options.Kernel,
		predecessor: cmp.Or[Predecessor](options.Predecessor, noPredecessor{}),
		report:      report,
		inbox:       make(inbox),

		features:     options.Features,
		services:     services,
		servers:      servers,
		shared:       shared,
		devices:      featureDevices{exists: map[feature.Device]bool{}, write: writeDevice},
		stages:       writeStages(shared, servers, services.ports),
		healthChecks: healthChecks,
		flows:        newStaleFlows(servers, shared),
		probes:       probes,
		startup:      startup{servers: servers, shared: shared, behind: sets.New[ipvs.Key]()},

		wake: wait.NewSignal(),
	}
	p.status.publish(p.progress)
	return p
}

// Run reads what an earlier proxy has left in the kernel, and keeps the kernel in step with the store until ctx ends.
//
// It writes no Service before synced is closed, which must mean that the store holds the whole cluster.
// It never flushes, and removes nothing when it returns, so a restart loses no connection.
// It returns no error: whatever fails is reported and tried again.
func (p *Proxier) Run(ctx context.Context, synced <-chan struct{}) {
	p.prepareOrWait(ctx, synced)
	if ctx.Err() != nil {
		return
	}
	p.firstSync()

	var workers sync.WaitGroup
	defer workers.Wait()
	polls := newPollRequests()
	p.startWorkers(ctx, &workers, polls)
	p.status.looping.Store(true)
	p.loop(ctx, polls)
}

// startWorkers starts every goroutine that runs beside the loop.
func (p *Proxier) startWorkers(ctx context.Context, workers *sync.WaitGroup, polls pollRequests) {
	w := worker{kernel: p.kernel, report: p.report, loop: p.inbox}
	audits := &auditor{worker: w, tables: p.shared.tables}
	node := p.services.probeAtOnce
	p.services.probeAtOnce = nil

	workers.Go(func() { w.runProber(ctx, node, p.probes.requests) })
	workers.Go(func() { every(ctx, p.config.SyncPeriod, audits.audit) })
	workers.Go(func() { w.watchdog(ctx, audits.tables) })
	workers.Go(func() { w.readDrains(ctx, polls.drains) })
	workers.Go(func() { w.runWarmUpPolls(ctx, polls.warmUps) })
	workers.Go(func() { w.sweeper(ctx, p.flows.udp.batches, udpRest) })
	workers.Go(func() { w.sweeper(ctx, p.flows.stream.batches, streamRest) })
	for _, f := range p.features {
		workers.Go(func() { f.Run(ctx) })
	}
}
