package proxier

import (
	"errors"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

const (
	shortestRetryWait = 100 * time.Millisecond
	longestRetryWait  = 10 * time.Second
)

// errHeldBack stands for a write that waits for another.
var errHeldBack = errors.New("it waits for another write")

func nextWait(last time.Duration) time.Duration {
	return min(max(2*last, shortestRetryWait), longestRetryWait)
}

// retries holds the objects that are not as wanted, each with a backoff of its
// own. They wait outside the queues, so that they hold back nothing else.
type retries[K comparable] struct {
	backoffs map[K]backoff
	next     time.Time // when the first is due; zero if none is
}

type backoff struct {
	wait  time.Duration
	due   time.Time
	cause error
}

// add notes a try that did not succeed. One that a change brought forward leaves the next as it was.
func (r *retries[K]) add(key K, cause error) {
	b := r.backoffs[key]
	now := time.Now()
	if !b.due.After(now) {
		b.wait = nextWait(b.wait)
		b.due = now.Add(b.wait)
	}
	b.cause = cause
	if r.backoffs == nil {
		r.backoffs = map[K]backoff{}
	}
	r.backoffs[key] = b
	r.next = earlier(r.next, b.due)
}

func (r *retries[K]) remove(key K) {
	delete(r.backoffs, key)
	if len(r.backoffs) == 0 {
		*r = retries[K]{}
	}
}

func (r *retries[K]) cause(key K) error { return r.backoffs[key].cause }

// due returns the keys to try by a time. Those that only wait for another write
// are always among them. Each must come back to add or remove.
func (r *retries[K]) due(by time.Time) (keys []K) {
	r.next = time.Time{}
	for key, b := range r.backoffs {
		if b.due.After(by) {
			r.next = earlier(r.next, b.due)
		}
		if !b.due.After(by) || errors.Is(b.cause, errHeldBack) {
			keys = append(keys, key)
		}
	}
	return keys
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// failure is a kernel call that failed, and the Service that it was for, if just one.
type failure struct {
	service *cluster.Service
	backoff
}

func (r *round) fail(part metrics.Part, service *cluster.Service, b backoff) {
	r.Failures[part]++
	r.failures = append(r.failures, failure{service, b})
}

// retryTimer fires when the first retry of any kind is due.
type retryTimer struct {
	at  time.Time
	due <-chan time.Time // nil while nothing waits
}

func (t *retryTimer) set(at time.Time) {
	if at.IsZero() {
		*t = retryTimer{}
	} else if !at.Equal(t.at) {
		*t = retryTimer{at, time.After(time.Until(at))}
	}
}
