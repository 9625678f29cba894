package outlier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	k8swait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Feature connects the detector to the proxier's sync loop. The detector ejects the endpoints that do not answer, so that
// they get no new connections. A suspect is an endpoint that leaves connections unanswered. The rules and the detector run
// only while some Service may need them.
type Feature struct {
	feature.Base
	options Options
	loop    feature.Loop

	support support
	// wantsRules is set if the last call of Rules returned rules. running says whether the detector has been told to run.
	wantsRules, running bool
	// switched holds the latest value of running that Run has not yet received.
	switched chan bool

	suspended bool
	// The inner maps of ejections, suspects and ejectedAt are replaced, never modified.
	ejections map[cluster.Name]plan.Ejections
	suspects  map[cluster.Name]plan.Suspects
	ejectedAt map[cluster.Name]map[netip.Addr]time.Time
}

// support says whether the kernel has all that the rules need.
type support uint8

const (
	untried support = iota
	supported
	unsupported
)

// New returns the Feature.
func New(options Options) *Feature {
	return &Feature{
		options:   options,
		switched:  make(chan bool, 1),
		ejections: map[cluster.Name]plan.Ejections{},
		suspects:  map[cluster.Name]plan.Suspects{},
		ejectedAt: map[cluster.Name]map[netip.Addr]time.Time{},
	}
}

// Start reads nothing from the kernel: after a restart of the proxy, no endpoint is ejected.
func (f *Feature) Start(_ context.Context, loop feature.Loop) error {
	f.loop = loop
	return nil
}

// Describe implements feature.Feature.
func (f *Feature) Describe(service cluster.Name, observed *feature.Observed) {
	observed.Ejections = f.ejections[service]
	observed.EjectedAt = f.ejectedAt[service]
	observed.Suspects = f.suspects[service]
}

// Rules returns the rules that note unanswered connections, if some Service may need them and the kernel can run them.
func (f *Feature) Rules() netfilter.Extension {
	f.wantsRules = (f.options.AllServices || f.options.Store.AsksForOutlierDetection()) && f.isSupported()
	if !f.wantsRules {
		return nil
	}
	return Rules{}
}

// isSupported reports whether the kernel can run the rules. It caches a success, and a failure with ErrUnsupported. After
// any other error it returns false, and asks the kernel again at the next call.
func (f *Feature) isSupported() bool {
	if f.support == untried {
		switch err := f.options.Traffic.Check(); {
		case err == nil:
			f.support = supported
		case errors.Is(err, netfilter.ErrUnsupported):
			f.support = unsupported
			f.loop.Report().NodeProblem(metrics.NoOutlierDetection, "Dead endpoints are not ejected: "+err.Error())
		default:
			f.loop.Report().Failed(metrics.Rules, err)
		}
	}
	return f.support == supported
}

// BeforeWrites counts and reports the endpoints that the sync's plans eject, or no longer eject. It also tells
// the metrics of each deleted Service, which may still have series from earlier ejections.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	for _, change := range sync.Planned {
		if len(change.Old.Ejected)+len(change.New.Ejected) > 0 || change.Service == nil {
			f.reportEjections(sync, change)
		}
	}
}

func (f *Feature) reportEjections(sync *feature.Sync, change feature.PlanChange) {
	report := f.loop.Report()
	counted := metrics.EjectionChange{Service: change.Name, Deleted: change.Service == nil, Ejected: len(change.New.Ejected)}
	ejectedAt := map[netip.Addr]time.Time{}
	for addr, e := range change.New.Ejected {
		ejectedAt[addr] = cmp.Or(f.ejectedAt[change.Name][addr], sync.Now)
		if last := change.Old.Ejected[addr]; last == nil {
			counted.New = append(counted.New, e.Ejection.Evidence)
			report.Problem(change.Service, metrics.EndpointEjected, nameOf(e)+" "+plan.Ejection{Evidence: e.Ejection.Evidence}.String())
		} else if e.Ejection.Dead && !last.Ejection.Dead {
			report.Log.Warn("Resetting the connections of an ejected endpoint", zap.Stringer("service", change.Name), zap.String("endpoint", nameOf(e)))
		}
	}
	for addr, e := range change.Old.Ejected {
		if change.New.Ejected[addr] == nil {
			report.Log.Info("An endpoint is no longer ejected", zap.Stringer("service", change.Name), zap.String("endpoint", nameOf(e)))
		}
	}
	setUnlessEmpty(f.ejectedAt, change.Name, ejectedAt)
	sync.Ejections = append(sync.Ejections, counted)
}

func nameOf(e *plan.Endpoint) string {
	if e.Origin.Pod == "" {
		return fmt.Sprint("endpoint ", e.Addr.Addr())
	}
	return fmt.Sprintf("pod %s (%s)", e.Origin.Pod, e.Addr.Addr())
}

// setUnlessEmpty stores a Service's value, or deletes the Service's key if the value is empty.
func setUnlessEmpty[M ~map[netip.Addr]V, V any](all map[cluster.Name]M, service cluster.Name, value M) {
	if len(value) == 0 {
		delete(all, service)
	} else {
		all[service] = value
	}
}

// AfterWrites starts or stops the detector along with the rules. The detector keeps running while damaged rules are repaired.
func (f *Feature) AfterWrites(sync *feature.Sync) {
	if !sync.RulesInstalled || f.wantsRules == f.running {
		return
	}
	f.running = f.wantsRules
	select {
	case <-f.switched:
	default:
	}
	f.switched <- f.running
}

// Run runs the detector while AfterWrites has it switched on.
func (f *Feature) Run(ctx context.Context) {
	f.loop.Report().Failed(metrics.Rules, f.CleanUp()) // a proxy that was killed may have left the suspects' table
	stop := func() {}
	defer func() { stop() }()
	for {
		select {
		case <-ctx.Done():
			return
		case on := <-f.switched:
			stop()
			if on {
				stop = f.startDetector(ctx)
			}
		}
	}
}

// restartPause is how long a detector that has failed stays off.
const restartPause = 10 * time.Second

// startDetector runs the detector in a new goroutine, and starts it again after each failure. stop waits for that goroutine to end.
func (f *Feature) startDetector(ctx context.Context) (stop func()) {
	running, cancel := context.WithCancel(ctx)
	var detector k8swait.Group
	detector.Start(func() {
		k8swait.UntilWithContext(running, func(running context.Context) {
			err := detect(running, f.options, func(changes Changes) { f.loop.Post(ctx, func() { f.apply(changes) }) })
			f.loop.Report().Failed(metrics.Rules, err)
			f.loop.Post(ctx, f.readmitAll)
		}, restartPause)
	})
	return func() {
		cancel()
		detector.Wait()
	}
}

// apply stores and reports the detector's changes, and runs on the sync loop. It asks for a new plan for each Service whose
// ejections have changed.
func (f *Feature) apply(changes Changes) {
	report := f.loop.Report()
	if changes.Suspended && !f.suspended {
		report.NodeProblem(metrics.EndpointsUnreachable, "Most endpoints of several Services do not answer this node, so none of them is ejected: "+
			"check this node's network, and the NetworkPolicies that apply to clients on this node")
	}
	f.suspended = changes.Suspended
	report.Observer.Detected(changes.Probes, changes.Suspended)
	for service, suspects := range changes.Suspects {
		for addr, why := range suspects {
			if why != f.suspects[service][addr] {
				report.Log.Debug("An endpoint leaves connections unanswered, and is not ejected",
					zap.Stringer("service", service), zap.Stringer("endpoint", addr), zap.Stringer("because", why))
			}
		}
		setUnlessEmpty(f.suspects, service, suspects)
	}
	for service, ejections := range changes.Ejections {
		setUnlessEmpty(f.ejections, service, ejections)
	}
	if len(changes.Ejections) > 0 {
		f.loop.Replan(slices.Collect(maps.Keys(changes.Ejections)))
	}
}

// readmitAll ends every ejection after the detector has stopped, since nothing else would end them.
func (f *Feature) readmitAll() {
	changes := Changes{Ejections: map[cluster.Name]plan.Ejections{}}
	for service := range f.ejections {
		changes.Ejections[service] = nil
	}
	clear(f.suspects)
	f.apply(changes)
}

// CleanUp removes the table in which the rules note whether suspects answer their clients.
func (f *Feature) CleanUp() error { return f.options.Traffic.Listen(nil) }
