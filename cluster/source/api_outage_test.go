package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// attempts records when requests were made.
type attempts struct {
	mu    sync.Mutex
	times []time.Time
}

func (a *attempts) add() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.times = append(a.times, time.Now())
}

// apiThatDials returns a client whose connections all come from dial.
func apiThatDials(t *testing.T, cfg APIConfig, dial func() (net.Conn, error)) *API {
	cfg.Master = "http://127.0.0.1:1"
	cfg.NodeName = "n1"
	api, err := NewAPI(cfg)
	must(t, err)
	baseTransport(api.http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return dial() }
	return api
}

// answering is a server that answers one request with a status.
func answering(status int) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_, _ = server.Read(make([]byte, 4096))
			_, _ = fmt.Fprintf(server, "HTTP/1.1 %d\r\nRetry-After: 1\r\nConnection: close\r\n\r\n", status)
		}()
		return client, nil
	}
}

func failing(err error) func() (net.Conn, error) {
	return func() (net.Conn, error) { return nil, &net.OpError{Op: "dial", Err: err} }
}

// interruptibleClock ends a reflector's sleeps when ctx ends.
type interruptibleClock struct {
	clock.RealClock
	ctx context.Context
}

func (c interruptibleClock) After(d time.Duration) <-chan time.Time {
	wait.Sleep(c.ctx, d)
	return time.After(0)
}

func TestAnOutageCostsNoMoreRequestsThanClientGoMakes(t *testing.T) {
	const outage, watchers = time.Hour, 3
	// One of these sleeps by a clock that the whole process shares.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()
	for name, tc := range map[string]struct {
		dial func() (net.Conn, error)
		// kind is the failure as client-go's reflector tells them apart.
		kind       error
		longestGap time.Duration
	}{
		"refused":     {failing(syscall.ECONNREFUSED), syscall.ECONNREFUSED, 20 * time.Second},
		"timed out":   {failing(os.ErrDeadlineExceeded), syscall.ECONNREFUSED, 20 * time.Second},
		"closed":      {failing(io.EOF), syscall.ECONNREFUSED, 20 * time.Second},
		"unavailable": {answering(503), syscall.ECONNREFUSED, 20 * time.Second},
		"overloaded":  {answering(429), syscall.ECONNREFUSED, time.Minute},
		"forbidden":   {answering(403), errors.New("forbidden"), time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(klog.NewContext(t.Context(), zapr.NewLogger(zap.NewNop())), outage)
				defer cancel()
				var ours, theirs attempts
				var group sync.WaitGroup
				for range watchers {
					source := &cache.ListWatch{
						ListWithContextFunc:  func(context.Context, metav1.ListOptions) (runtime.Object, error) { theirs.add(); return nil, tc.kind },
						WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { theirs.add(); return nil, tc.kind },
					}
					reflector := cache.NewReflectorWithOptions(source, &corev1.Node{}, cache.NewStore(cache.MetaNamespaceKeyFunc),
						cache.ReflectorOptions{Clock: interruptibleClock{ctx: ctx}})
					group.Go(func() { reflector.RunWithContext(ctx) })
				}
				api := apiThatDials(t, APIConfig{}, func() (net.Conn, error) { ours.add(); return tc.dial() })
				must(t, api.Run(ctx, cluster.NewStore(), func() { t.Error("synced") }))
				if end, _ := ctx.Deadline(); time.Since(end) > 0 {
					t.Errorf("Run returned %v after its context ended", time.Since(end))
				}
				group.Wait()

				if len(ours.times) > len(theirs.times) {
					t.Errorf("made %d requests, and client-go %d", len(ours.times), len(theirs.times))
				}
				if first := ours.times[watchers].Sub(ours.times[0]); first > 2*time.Second {
					t.Errorf("the first retry took %v", first)
				}
				for i, at := range append(ours.times[1:], time.Now()) {
					if gap := at.Sub(ours.times[i]); gap > tc.longestGap {
						t.Fatalf("no request for %v", gap)
					}
				}
			})
		})
	}
}

func TestAFullConntrackTableIsNamed(t *testing.T) {
	full := func() error { return errors.New("the table is full") }
	for name, tc := range map[string]struct {
		err   error
		fault func() error
		named bool
	}{
		"dropped":            {syscall.EPERM, full, true},
		"timed out":          {os.ErrDeadlineExceeded, full, true},
		"no answer of DNS":   {&net.DNSError{Err: "write: operation not permitted"}, full, true},
		"no such name":       {&net.DNSError{Err: "no such host", IsNotFound: true}, full, false},
		"refused":            {syscall.ECONNREFUSED, full, false},
		"the table has room": {os.ErrDeadlineExceeded, func() error { return nil }, false},
	} {
		core, logs := observer.New(zap.InfoLevel)
		got := fmt.Sprint(apiThatDials(t, APIConfig{LocalFault: tc.fault, Log: zap.New(core)}, failing(tc.err)).Check(t.Context()))
		logged := (&running{logs: logs}).logged("the table is full") > 0
		if strings.Contains(got, "the table is full") != tc.named || strings.Contains(got, "kubeconfig") == tc.named || logged != tc.named {
			t.Errorf("%s: got %q and the log %v", name, got, logs.All())
		}
	}
}

func TestTheFirstAnswerEndsEveryFeedsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &outage{log: zap.NewNop()}
		o.failed("server", io.EOF)
		for range 20 {
			o.throttle(t.Context())
		}
		time.AfterFunc(time.Second, o.succeeded)
		began := time.Now()
		o.throttle(t.Context())
		o.throttle(t.Context())
		check(t, time.Second, time.Since(began))
	})
}
