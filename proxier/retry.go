package proxier

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/observe"
)

const (
	shortestRetryWait = 100 * time.Millisecond
	longestRetryWait  = 10 * time.Second
	// failuresLogged is how many of a sync's failures get a line of their own.
	failuresLogged = 3
)

// failure is a kernel call that failed, and the Service that it was for, if just one.
type failure struct {
	service *cluster.Service
	err     error
}

func (r *round) fail(part observe.Part, service *cluster.Service, err error) {
	r.Failures[part]++
	r.failures = append(r.failures, failure{service, err})
}

func (r *round) wrote(part observe.Part, service *cluster.Service, err error) {
	r.Writes[part]++
	if err != nil {
		r.fail(part, service, err)
	}
}

// retries holds the virtual servers that are not as wanted; the ledgers hold
// their own. They wait outside the queue, so that they hold back nothing else.
type retries struct {
	servers map[*virtualServer]struct{}
	wait    time.Duration
	due     <-chan time.Time // nil while nothing waits
}

func (r *retries) add(server *virtualServer) {
	if r.servers == nil {
		r.servers = map[*virtualServer]struct{}{}
	}
	r.servers[server] = struct{}{}
}

// takeFailures queues again all that waits.
func (p *Proxier) takeFailures(r *round) {
	r.retry, p.retry.due = true, nil
	for server := range p.retry.servers {
		if p.servers[server.key] == server {
			p.abandonMissingScheduler(r, server)
			p.enqueue(server)
		}
	}
	p.retry.servers = nil
	p.requeueLedgers()
}

func (p *Proxier) requeueLedgers() {
	p.addresses.requeue()
	p.elements.requeue()
	p.sets.requeue()
}

func (p *Proxier) anyWaiting() bool {
	return !p.ground.laid() || len(p.retry.servers) > 0 || len(p.addresses.waiting) > 0 || len(p.elements.waiting) > 0 ||
		slices.ContainsFunc(p.sets.ordered, func(l *setLedger) bool { return len(l.waiting) > 0 })
}

// scheduleRetry logs a round's failures and sets the time of the next try. The
// wait doubles while retries fail, and starts afresh for a new failure.
func (p *Proxier) scheduleRetry(r *round) {
	switch {
	case !p.anyWaiting():
		p.retry.due = nil
		return
	case r.retry:
		p.retry.wait = min(2*p.retry.wait, longestRetryWait)
		p.retry.due = time.After(p.retry.wait)
	case p.retry.due == nil || len(r.failures) > 0 && p.retry.wait > shortestRetryWait:
		p.retry.wait = shortestRetryWait
		p.retry.due = time.After(p.retry.wait)
	}

	for _, f := range r.failures[:min(len(r.failures), failuresLogged)] {
		fields := []zap.Field{zap.Error(f.err), zap.Int("failures", len(r.failures)), zap.Duration("retryIn", p.retry.wait)}
		if f.service != nil {
			fields = append(fields, zap.Stringer("service", f.service.Name))
			if p.retry.wait == longestRetryWait { // it is not a passing fault
				p.raise(f.service, observe.WriteFailed, f.err.Error())
			}
		}
		p.log.Error("A kernel call failed", fields...)
	}
}
