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

// outageBackoff spaces the requests of all watchers together, by 0.1 s at first and
// by 10 to 20 s at most. That is the load of three of client-go's reflectors, each
// of which would take up to a minute to notice the end of the outage.
var outageBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 1.6, Jitter: 1, Steps: 20, Cap: 10 * time.Second}

// outage sees when the API server stops and starts answering. It says so, since
// the layers above it retry without a word, and paces the watchers meanwhile.
type outage struct {
	next       http.RoundTripper
	localFault func() error // may be nil
	log        *zap.Logger

	mu          sync.Mutex
	ended       chan struct{} // nil while the server answers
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
	case response.StatusCode >= http.StatusBadGateway: // from a load balancer with nothing behind it
		o.failed(request.URL.Host, errors.New(response.Status))
	case response.StatusCode < http.StatusMultipleChoices: // a server that is still starting refuses for a while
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

// localCause returns err with its cause, if err is that of lost packets and this node drops them.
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

// throttle returns when a watcher may make a request: at once, unless there is an outage.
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
