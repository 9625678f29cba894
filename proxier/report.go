package proxier

import (
	"cmp"
	"iter"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

type noObserver struct{}

func (noObserver) Synced(metrics.Sync)                    {}
func (noObserver) Repaired(metrics.Part, int)             {}
func (noObserver) Failed(metrics.Part)                    {}
func (noObserver) Swept(time.Duration, int, int)          {}
func (noObserver) Detected(int, bool)                     {}
func (noObserver) Assigned(ipvs.Key, metrics.ServicePort) {}
func (noObserver) Exported(ipvs.Key, plan.Claim)          {}

// reporter tells the log, the metrics and the Events. Any goroutine may use it.
type reporter struct {
	log      *zap.Logger
	observer metrics.Observer
	events   func(metrics.Problem) // may be nil
}

func (to reporter) synced(r *round) {
	to.observer.Synced(r.Sync)
	if writes := r.totalWrites(); r.planned > 0 || writes > 0 {
		to.log.Debug("Synced", zap.Int("services", r.planned), zap.Int("writes", writes), zap.Duration("took", r.Took))
	}
}

func (r *round) totalWrites() (total int) {
	for _, writes := range r.Writes {
		total += writes
	}
	return total
}

// assigned tells the metrics of a virtual server's new claim.
func (to reporter) assigned(key ipvs.Key, old, next plan.Claim) {
	if port := metrics.PortOf(next); port != metrics.PortOf(old) {
		to.observer.Assigned(key, port)
	}
	if next.Frontend != nil && next.Service.Balancing.EndpointMetrics {
		to.observer.Exported(key, next)
	} else if old.Frontend != nil && old.Service.Balancing.EndpointMetrics {
		to.observer.Exported(key, plan.Claim{})
	}
}

// repaired reports objects that someone else changed, and that are being put right.
func (to reporter) repaired(part metrics.Part, count int, example string) {
	to.log.Warn("Repairing a change that was not ours", zap.Stringer("part", part), zap.Int("objects", count), zap.String("example", example))
	to.observer.Repaired(part, count)
}

// failed reports the error, if there is one, of work beside the loop.
func (to reporter) failed(part metrics.Part, err error) {
	if err != nil {
		to.log.Error("Cannot check or restore a part of the kernel", zap.Stringer("part", part), zap.Error(err))
		to.observer.Failed(part)
	}
}

// problem tells the operator, and the Service's owner, of a problem.
func (to reporter) problem(object *cluster.Service, reason metrics.Reason, message string) {
	to.log.Warn("Service has a problem", zap.Stringer("service", object.Name), zap.String("problem", message))
	to.raise(object, reason, message)
}

// nodeProblem tells the operator of a problem that is no one Service's.
func (to reporter) nodeProblem(reason metrics.Reason, message string) {
	to.log.Warn(message)
	to.raise(&cluster.Service{}, reason, message)
}

func (to reporter) raiseOnNode(err error) {
	to.raise(&cluster.Service{}, metrics.NodeWriteFailed, err.Error())
}

func (to reporter) raise(object *cluster.Service, reason metrics.Reason, message string) {
	if to.events != nil {
		to.events(metrics.Problem{Service: object.Name, UID: object.UID, Reason: reason, Message: message})
	}
}

// failuresLogged is how many of a sync's failures get a line of their own.
const failuresLogged = 3

// failures logs a round's first failures, and raises Events for those that are no passing fault.
func (to reporter) failures(r *round, lacking iter.Seq2[*cluster.Service, error]) {
	var shared error
	told := map[*cluster.Service]bool{}
	tell := func(service *cluster.Service, err error) {
		if !told[service] {
			told[service] = true
			to.raise(service, metrics.WriteFailed, err.Error())
		}
	}
	for i, f := range r.failures {
		if i < failuresLogged {
			fields := []zap.Field{zap.Error(f.cause), zap.Int("failures", len(r.failures)), zap.Duration("retryIn", f.wait)}
			if f.service != nil {
				fields = append(fields, zap.Stringer("service", f.service.Name))
			}
			to.log.Error("A kernel call failed", fields...)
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
	to.raiseOnNode(shared)
	for service, err := range lacking {
		tell(service, err)
	}
}
