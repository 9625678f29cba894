package proxier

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

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// outlierDetection is the loop's side of the detector, which runs only while some Service may need it.
type outlierDetection struct {
	support   support
	running   bool
	switched  chan bool // holds the latest value of running that the reader has not taken
	suspended bool
	// suspects are for the dump alone. Each Service's are replaced, never edited.
	suspects map[cluster.Name]plan.Suspects
}

// support is whether the kernel has what the rules need.
type support uint8

const (
	untried support = iota
	supported
	unsupported
)

// detectsOutliers reports whether the rules are to note unanswered connections.
func (p *Proxier) detectsOutliers() bool {
	if !p.config.OutlierDetection && !p.store.AsksForOutlierDetection() {
		return false
	}
	if p.outliers.support == untried {
		switch err := p.kernel.Outliers.CheckOutlierDetection(); {
		case err == nil:
			p.outliers.support = supported
		case errors.Is(err, netfilter.ErrUnsupported):
			p.outliers.support = unsupported
			p.report.nodeProblem(metrics.NoOutlierDetection, "Dead endpoints are not ejected: "+err.Error())
		default:
			p.report.failed(metrics.Rules, err) // the next sync tries again
		}
	}
	return p.outliers.support == supported
}

// follow starts or stops the detector along with the rules. While those are being repaired, it goes on.
func (o *outlierDetection) follow(rules *netfilter.Config) {
	if rules == nil || rules.NoteUnanswered == o.running {
		return
	}
	o.running = rules.NoteUnanswered
	select {
	case <-o.switched:
	default:
	}
	o.switched <- o.running
}

// detectOutliers runs the detector while the loop has it switched on.
func (r worker) detectOutliers(ctx context.Context, options outlier.Options, switched <-chan bool) {
	r.report.failed(metrics.Rules, options.Traffic.Listen(nil)) // a proxy that was killed may have been listening
	stop := func() {}
	defer func() { stop() }()
	for {
		select {
		case <-ctx.Done():
			return
		case on := <-switched:
			stop()
			if on {
				stop = r.startDetector(ctx, options)
			}
		}
	}
}

func (r worker) startDetector(ctx context.Context, options outlier.Options) (stop func()) {
	running, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for again := true; again; again = wait.Sleep(running, longestRetryWait) {
			r.report.failed(metrics.Rules, outlier.Run(running, options, func(found outlier.Findings) { r.post(ctx, outlierFindings(found).apply) }))
			r.post(ctx, detectorStopped{}.apply)
		}
	}()
	return func() { cancel(); <-done }
}

type outlierFindings outlier.Findings

func (found outlierFindings) apply(p *Proxier) {
	if found.Suspended && !p.outliers.suspended {
		p.report.nodeProblem(metrics.EndpointsUnreachable, "Most endpoints of several Services do not answer this node, so none of them is ejected: "+
			"check this node's network, and the NetworkPolicies for its clients")
	}
	p.outliers.suspended = found.Suspended
	p.report.observer.Detected(found.Probes, found.Suspended)
	p.outliers.noteSuspects(found.Suspects, p.report.log)
	if len(found.Ejections) > 0 {
		p.sync(func(r *round) { p.services.eject(r, found.Ejections) })
	}
}

// noteSuspects replaces the suspects of some Services, and logs each new reason.
func (o *outlierDetection) noteSuspects(all map[cluster.Name]plan.Suspects, log *zap.Logger) {
	if o.suspects == nil {
		o.suspects = map[cluster.Name]plan.Suspects{}
	}
	for name, suspects := range all {
		for addr, why := range suspects {
			if why != o.suspects[name][addr] {
				log.Debug("An endpoint leaves connections unanswered, and is not ejected",
					zap.Stringer("service", name), zap.Stringer("endpoint", addr), zap.Stringer("because", why))
			}
		}
		if len(suspects) == 0 {
			delete(o.suspects, name)
		} else {
			o.suspects[name] = suspects
		}
	}
}

// detectorStopped takes back every ejection, since nothing would end them.
type detectorStopped struct{}

func (detectorStopped) apply(p *Proxier) {
	found := outlierFindings{Ejections: map[cluster.Name]plan.Ejections{}}
	for name := range p.services.ejections {
		found.Ejections[name] = nil
	}
	p.outliers.suspects = nil
	found.apply(p)
}

// eject replaces the ejections of some Services, and plans them again.
func (t *serviceTable) eject(r *round, all map[cluster.Name]plan.Ejections) {
	for name, ejections := range all {
		t.ejections[name] = ejections
		if len(ejections) == 0 {
			delete(t.ejections, name)
		}
		t.replan(r, name, cluster.Change{})
	}
}

// followEjections counts and reports the endpoints that a new plan ejects, or no longer does.
func (t *serviceTable) followEjections(r *round, old, next *service) {
	t.shared.countElements(ejectionElements(next), 1)
	t.shared.countElements(ejectionElements(old), -1)
	t.ejected += len(next.plan.Ejected) - len(old.plan.Ejected)
	if len(next.plan.Ejected) > 0 {
		next.ejectedAt = map[netip.Addr]time.Time{}
	}
	for addr, e := range next.plan.Ejected {
		next.ejectedAt[addr] = cmp.Or(old.ejectedAt[addr], r.now)
		if last := old.plan.Ejected[addr]; last == nil {
			r.Ejections = append(r.Ejections, e.Ejection.Evidence)
			t.report.problem(next.object, metrics.EndpointEjected, describe(e)+" "+plan.Ejection{Evidence: e.Ejection.Evidence}.String())
		} else if e.Ejection.Dead && !last.Ejection.Dead {
			t.report.log.Warn("Resetting the connections of an ejected endpoint", zap.Stringer("service", next.object.Name), zap.String("endpoint", describe(e)))
		}
	}
	for addr, e := range old.plan.Ejected {
		if next.plan.Ejected[addr] == nil {
			t.report.log.Info("An endpoint is no longer ejected", zap.Stringer("service", old.object.Name), zap.String("endpoint", describe(e)))
		}
	}
}

func describe(e *plan.Endpoint) string {
	if e.Origin.Pod == "" {
		return fmt.Sprint("endpoint ", e.Addr.Addr())
	}
	return fmt.Sprintf("pod %s (%s)", e.Origin.Pod, e.Addr.Addr())
}

// The ejections stand in sets of our table, by ClusterIP, so that the dump can tell them from drift.
// A proxy that starts does not read them: it lets every endpoint back in.

func ejectionElements(s *service) (elements []netfilter.Element) {
	for addr, e := range s.plan.Ejected {
		clusterIP := s.object.ClusterIPs[slices.IndexFunc(s.object.ClusterIPs, func(ip netip.Addr) bool { return ip.Is6() == addr.Is6() })]
		element := netfilter.Element{Set: netfilter.EndpointSilent, Key: ipvs.Key{Addr: netip.AddrPortFrom(clusterIP, 0)}, Target: netip.AddrPortFrom(addr, 0)}
		if e.Ejection.Evidence == plan.NodeSilent {
			element.Set = netfilter.NodeSilent
		}
		elements = append(elements, element)
		if e.Ejection.Dead {
			element.Set = netfilter.Dead
			elements = append(elements, element)
		}
	}
	return elements
}

// RecordedEjections returns the ejections that a proxy has left among these elements.
func RecordedEjections(elements []netfilter.Element, services []*cluster.Service) map[cluster.Name]plan.Ejections {
	byClusterIP := map[netip.Addr]plan.Ejections{}
	for _, element := range elements {
		clusterIP := element.Key.Addr.Addr()
		addr := element.Target.Addr()
		e := byClusterIP[clusterIP][addr]
		switch element.Set {
		case netfilter.EndpointSilent:
			e.Evidence = plan.EndpointSilent
		case netfilter.NodeSilent:
			e.Evidence = plan.NodeSilent
		case netfilter.Dead:
			e.Dead = true
		default:
			continue
		}
		if byClusterIP[clusterIP] == nil {
			byClusterIP[clusterIP] = plan.Ejections{}
		}
		byClusterIP[clusterIP][addr] = e
	}
	byName := map[cluster.Name]plan.Ejections{}
	for _, service := range services {
		for _, clusterIP := range service.ClusterIPs {
			if found := maps.Clone(byClusterIP[clusterIP]); found != nil {
				maps.Copy(found, byName[service.Name])
				byName[service.Name] = found
			}
		}
	}
	return byName
}
