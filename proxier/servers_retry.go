package proxier

import (
	"errors"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// retry has a virtual server written again after its backoff. The cause is a failed write's error, or errHeldBack
// if the write was held back: not tried, because another write must come first.
func (t *serverTable) retry(server *virtualServer, cause error) {
	if server.state.retrying && errors.Is(cause, errHeldBack) {
		return // keep the cause that this sync has already recorded, which may be a real error
	}
	if server.backoff == nil {
		server.backoff = &backoff{}
	}
	server.backoff.note(cause)
	server.state.awaitRetry()
	t.queue.put(server, toRetry, t.queue.dueAt(server.backoff.due))
}

// fail reports a failed call for a virtual server, and has it retried.
func (t *serverTable) fail(r *round, server *virtualServer, err error) {
	t.retry(server, err)
	r.fail(metrics.IPVS, server.owner, *server.backoff)
}

// endRetries forgets a virtual server's failures, after a sync that has had none.
func (t *serverTable) endRetries(server *virtualServer) {
	server.backoff = nil
	t.queue.remove(server, toRetry)
}

// failing yields the virtual servers that wait for a retry, or are being retried.
func (t *serverTable) failing(yield func(*virtualServer) bool) { t.queue.each(toRetry)(yield) }

// dueRetries returns the virtual servers to write again now. A virtual server that was
// only held back is always among them, since the write that it waits for may succeed now.
func (t *serverTable) dueRetries(now time.Time) (due []*virtualServer) {
	for server := range t.failing {
		if server.backoff.isDue(now) {
			due = append(due, server)
		}
	}
	for _, server := range due {
		if !server.backoff.due.After(now) {
			t.queue.put(server, toRetry, dueNever) // the write's outcome sets the next time, or ends the retries
		}
	}
	return due
}

// nextRetry returns when the first retry of a virtual server is due, or the zero time if none waits.
func (t *serverTable) nextRetry() time.Time {
	first, ok := t.queue.first(toRetry)
	if !ok || first.due == dueNever {
		return time.Time{}
	}
	return first.server.backoff.due
}
