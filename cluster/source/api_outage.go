package source

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
)

const outageReminder = 30 * time.Second

// outageBackoff is the delay between requests during an outage, shared by all watchers. It starts at between 0.1 and
// 0.2 s, and grows to between 10 and 20 s. Three reflectors with client-go's default backoff cause the same load, but
// each of them would need up to a minute to notice that the outage has ended.
var outageBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 1.6, Jitter: 1, Steps: 20, Cap: 10 * time.Second}

// outage is an http.RoundTripper that notices when the API server stops and starts answering. It logs both
// moments, because client-go retries silently. During an outage, its method throttle delays the watchers'
// requests.
type outage struct {
	next       http.RoundTripper
	localFault func() error // may be nil
	log        *zap.Logger

	mu          sync.Mutex
	ended       chan struct{} // closed when the outage ends; nil while the server answers
	backoff     wait.Backoff
	lastRequest time.Time
	reported    time.Time
}

func (o *outage) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	switch {
	case errors.Is(request.Context().Err(), context.Canceled):
	case err != nil:
		o.failed(request.URL.Host, err)
	case response.StatusCode >= http.StatusBadGateway: // a load balancer has no working API server
		o.failed(request.URL.Host, errors.New(response.Status))
	case response.StatusCode < http.StatusMultipleChoices: // only a success counts: a starting server rejects requests at first
		o.succeeded()
	}
	return response, err
}

func (o *outage) WrappedRoundTripper() http.RoundTripper { return o.next }

func (o *outage) failed(server string, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended == nil {
		o.ended = make(chan struct{})
		o.backoff = outageBackoff
		o.lastRequest = time.Time{}
		o.reported = time.Time{}
	}
	if time.Since(o.reported) >= outageReminder {
		if cause := o.localCause(err); cause != nil {
			err = cause
		}
		o.log.Warn("Cannot reach the API server; retrying", zap.String("server", server), zap.Error(err))
		o.reported = time.Now()
	}
}

func (o *outage) succeeded() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ended != nil {
		o.log.Info("The API server answers again")
		close(o.ended)
		o.ended = nil
	}
}

// localCause checks whether a fault on this node explains err. If err indicates lost packets and localFault reports a
// fault, localCause returns the fault and err in one error. Otherwise it returns nil.
func (o *outage) localCause(err error) error {
	netErr, _ := errors.AsType[net.Error](err)
	dnsErr, _ := errors.AsType[*net.DNSError](err)
	lost := errors.Is(err, syscall.EPERM) || netErr != nil && netErr.Timeout() || dnsErr != nil && !dnsErr.IsNotFound
	if !lost || o.localFault == nil {
		return nil
	}
	if fault := o.localFault(); fault != nil {
		return fmt.Errorf("%w (%w)", fault, err)
	}
	return nil
}

func (o *outage) ongoing() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.ended != nil
}

// throttle blocks until a watcher may send its next request. It returns at once if there is no outage, and
// early if the outage or ctx ends.
func (o *outage) throttle(ctx context.Context) {
	o.mu.Lock()
	ended := o.ended
	if ended == nil {
		o.mu.Unlock()
		return
	}
	delay := max(time.Until(o.lastRequest), 0) + o.backoff.Step()
	o.lastRequest = time.Now().Add(delay)
	o.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-ended:
	case <-time.After(delay):
	}
}
