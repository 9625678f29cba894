package proxier

import (
	"cmp"
	"iter"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// reporter adds the reports of a sync to metrics.Reporter.
type reporter struct{ metrics.Reporter }

func (to reporter) synced(r *round) {
	to.Observer.Synced(r.Sync.Sync)
	if writes := r.totalWrites(); len(r.Planned) > 0 || writes > 0 {
		to.Log.Debug("Synced", zap.Int("services", len(r.Planned)), zap.Int("writes", writes), zap.Duration("took", r.Took))
	}
}

func (r *round) totalWrites() (total int) {
	for _, writes := range r.Writes {
		total += writes
	}
	return total
}

// assigned tells the metrics that a virtual server now serves the Service and frontend in next, in place of those in old.
func (to reporter) assigned(key ipvs.Key, old, next plan.Claim) {
	if port := metrics.PortOf(next); port != metrics.PortOf(old) {
		to.Observer.Assigned(key, port)
	}
	if next.Frontend != nil && next.Service.Balancing.EndpointMetrics {
		to.Observer.Exported(key, next)
	} else if old.Frontend != nil && old.Service.Balancing.EndpointMetrics {
		to.Observer.Exported(key, plan.Claim{})
	}
}

// failuresLogged is how many of a sync's failures get a log line of their own.
const failuresLogged = 3

// failures logs a sync's first failuresLogged failures. It raises Events only for writes whose backoff has grown to longestRetryWait.
// lacking yields the Services that need a shared object whose write has failed.
func (to reporter) failures(r *round, lacking iter.Seq2[*cluster.Service, error]) {
	if len(r.failures) == 0 {
		return
	}
	var shared error
	told := sets.New[*cluster.Service]()
	tell := func(service *cluster.Service, err error) {
		if !told.Has(service) {
			told.Insert(service)
			to.Raise(service, metrics.WriteFailed, err.Error())
		}
	}
	for i, f := range r.failures {
		if i < failuresLogged {
			fields := []zap.Field{zap.Error(f.cause), zap.Int("failures", len(r.failures)), zap.Duration("retryIn", f.wait)}
			if f.service != nil {
				fields = append(fields, zap.Stringer("service", f.service.Name))
			}
			to.Log.Error("A kernel call failed", fields...)
		}
		switch {
		case f.wait < longestRetryWait:
		case f.service != nil:
			tell(f.service, f.cause)
		default:
			shared = cmp.Or(shared, f.cause)
		}
	}
	if shared == nil {
		return
	}
	to.RaiseOnNode(metrics.NodeWriteFailed, shared.Error())
	for service, err := range lacking {
		tell(service, err)
	}
}

// repaired reports objects that someone else has changed, and records the time for the watchdog's backoff.
func (p *Proxier) repaired(part metrics.Part, count int, example string) {
	p.report.Repaired(part, count, example)
	p.repairedAt[part] = time.Now()
}
