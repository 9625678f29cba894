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

// errHeldBack is the cause of a retry whose write was held back. That means that the write was not tried,
// usually because another write must succeed first.
var errHeldBack = errors.New("it waits for another write")

func nextWait(last time.Duration) time.Duration {
	return min(max(2*last, shortestRetryWait), longestRetryWait)
}

// backoff says when one object's write is tried again. Each object has its own, so that a lasting failure slows no other object.
type backoff struct {
	wait  time.Duration
	due   time.Time
	cause error
}

// note records a try that did not succeed, and doubles the wait, up to longestRetryWait. A change may cause
// a try before the retry is due. Such a try leaves the wait and the due time as they were.
func (b *backoff) note(cause error) {
	b.cause = cause
	if now := time.Now(); !b.due.After(now) {
		b.wait = nextWait(b.wait)
		b.due = now.Add(b.wait)
	}
}

// isDue reports whether the write is to be tried by the given time. A write that was held back is always due.
func (b *backoff) isDue(by time.Time) bool {
	return !b.due.After(by) || errors.Is(b.cause, errHeldBack)
}

// retries holds the backoffs of one kind of object. The backoffs of virtual servers are kept apart, in each virtualServer.
type retries[K comparable] struct {
	backoffs map[K]backoff
	next     time.Time // when the first retry is due; zero if none waits
}

// add records a try that did not succeed.
func (r *retries[K]) add(key K, cause error) {
	b := r.backoffs[key]
	b.note(cause)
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

// due returns the keys to try by the given time. After each try, the caller must call add or remove.
func (r *retries[K]) due(by time.Time) (keys []K) {
	r.next = time.Time{}
	for key, b := range r.backoffs {
		if b.due.After(by) {
			r.next = earlier(r.next, b.due)
		}
		if b.isDue(by) {
			keys = append(keys, key)
		}
	}
	return keys
}

// earlier returns the earlier of two times. The zero time stands for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// failure is a kernel call that has failed.
type failure struct {
	// service is nil if the call was not for one Service's virtual server.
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
	due <-chan time.Time // nil while no retry waits
}

func (t *retryTimer) set(at time.Time) {
	if at.IsZero() {
		*t = retryTimer{}
	} else if !at.Equal(t.at) {
		*t = retryTimer{at, time.After(time.Until(at))}
	}
}
