// Package proxier keeps the kernel in step with the cluster.
//
// It remembers what the kernel holds and what each Service's plan wants, and
// writes only the difference. One goroutine, the loop, owns that memory and
// decides every write. Readers look at the kernel beside it: they ask it for
// snapshots, and send it what they find. Start reading at sync.go.
package proxier

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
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

	// The rest may be left out.
	Predecessor predecessor
	FelixRules  func() (netfilter.FelixRules, error)
	Observer    metrics.Observer
	Events      func(metrics.Problem) // must not block
	// Ejections is for SyncOnce, which runs no detector.
	Ejections map[cluster.Name]plan.Ejections
}

// Proxier is the sync loop and its memory.
type Proxier struct {
	// These never change, or are safe for any goroutine.
	config      *config.Config
	store       *cluster.Store
	kernel      Kernel
	predecessor predecessor
	felixRules  func() (netfilter.FelixRules, error) // may be nil
	report      reporter
	inbox       inbox
	status      status

	// The rest is the loop's alone.
	services     *serviceTable
	servers      *serverTable
	shared       *sharedObjects
	healthChecks *healthCheckPorts
	flows        *staleFlows
	takeover     *takeover
	outliers     outlierDetection
	progress     progress
	probes       *probes
	stages       []stage

	wake       wait.Signal // there is queued work
	retryTimer retryTimer
	repairedAt [metrics.Parts]time.Time
}

// New returns a Proxier that has touched nothing yet.
func New(options Options) *Proxier {
	report := reporter{options.Log, cmp.Or[metrics.Observer](options.Observer, noObserver{}), options.Events}
	probes := &probes{requests: make(chan prober.Request, 1)}
	servers := newServerTable(options, probes, report)
	shared := newSharedObjects(options, servers, report)
	healthChecks := newHealthCheckPorts(options.Checks, servers, shared)
	p := &Proxier{
		config:      options.Config,
		store:       options.Store,
		kernel:      options.Kernel,
		predecessor: cmp.Or[predecessor](options.Predecessor, noPredecessor{}),
		felixRules:  options.FelixRules,
		report:      report,
		inbox:       make(inbox),

		services:     newServiceTable(options, servers, shared, healthChecks, report),
		servers:      servers,
		shared:       shared,
		healthChecks: healthChecks,
		flows:        newStaleFlows(servers, shared),
		takeover:     newTakeover(servers, shared, options.Log),
		outliers:     outlierDetection{switched: make(chan bool, 1)},

		probes: probes,
		wake:   wait.NewSignal(),
	}
	p.stages = writeStages(shared, servers, p.services.ports)
	p.status.publish(p.progress)
	return p
}

// Run adopts what the kernel holds and keeps it in step until ctx ends. It
// programs nothing until synced is closed, and removes nothing when it returns.
func (p *Proxier) Run(ctx context.Context, synced <-chan struct{}) {
	p.prepareOrWait(ctx, synced)
	if ctx.Err() != nil {
		return
	}
	p.firstSync()
	node := p.services.probeAtOnce
	p.services.probeAtOnce = nil
	requests := p.probes.requests

	r := worker{kernel: p.kernel, report: p.report, loop: p.inbox}
	tables := p.shared.tables
	udp := p.flows.udp
	stream := p.flows.stream
	tookOver := p.takeover.done
	switched := p.outliers.switched
	detector := outlier.Options{
		Store: p.store, Traffic: p.kernel.Outliers, Dial: p.kernel.Dial,
		NodeName: p.config.NodeName, AllServices: p.config.OutlierDetection, HealthzPort: p.config.HealthzAddress.Port(),
	}
	drains := make(chan []ipvs.Key, 1)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { every(ctx, p.config.SyncPeriod, (&auditor{worker: r, tables: tables}).audit) })
	background.Go(func() { r.runProber(ctx, node, requests) })
	background.Go(func() { r.readDrains(ctx, drains) })
	background.Go(func() { every(ctx, time.Second, r.pollWarmUps) })
	background.Go(func() { r.watchdog(ctx, tables) })
	background.Go(func() { r.sweeper(ctx, udp.batches, udpRest) })
	background.Go(func() { r.sweeper(ctx, stream.batches, streamRest) })
	background.Go(func() { r.detectOutliers(ctx, detector, switched) })
	background.Go(func() {
		removePredecessor(ctx, p.predecessor, tookOver, p.report.log)
		r.post(ctx, func(p *Proxier) { p.flows.notePredecessorGone() })
	})
	p.status.looping.Store(true)
	p.loop(ctx, drains)
}
