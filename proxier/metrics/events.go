package metrics

import (
	"context"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

const (
	queueSize = 64
	// A node may send up to burst Events at once. After that it may send one Event in each refill period.
	burst  = 5
	refill = time.Minute
	// maxDelay bounds a random delay before each request, so that nodes which see a problem together do not all send at
	// once.
	maxDelay = 30 * time.Second
	// lifetime is how long an API server keeps an Event by default.
	lifetime    = time.Hour
	attempts    = 3
	sendTimeout = 10 * time.Second
)

// Sender creates Events in the API server. *source.API implements it.
type Sender interface {
	SendEvent(context.Context, cluster.Event) error
}

// Recorder turns problems into Kubernetes Events. It sends slowly enough that thousands of nodes do not overload the
// API server. It may drop an Event, so the caller must log each problem too. It is safe for concurrent use.
type Recorder struct {
	sender   Sender
	nodeName string
	log      *zap.Logger
	// queue holds Events on Services. nodeQueue holds Events on the Node, and is sent first. They are separate so that
	// a tenant's Services cannot crowd out the Node's Events.
	queue, nodeQueue chan cluster.Event
	tokens           *rate.Limiter

	mu sync.Mutex
	// queued has the time at which each Event was last queued, and is protected by mu. It stays small, because Events
	// are sent slowly and old entries are deleted.
	queued map[cluster.Name]time.Time
}

// NewRecorder returns a Recorder, which sends nothing until Run.
func NewRecorder(sender Sender, nodeName string, log *zap.Logger) *Recorder {
	return &Recorder{
		sender:    sender,
		nodeName:  nodeName,
		log:       log,
		queue:     make(chan cluster.Event, queueSize),
		nodeQueue: make(chan cluster.Event, queueSize),
		tokens:    rate.NewLimiter(rate.Every(refill), burst),
		queued:    map[cluster.Name]time.Time{},
	}
}

// Report queues an Event for the problem, and never blocks. It drops the Event if the same Event was queued within the last
// hour, or if the queue is full. An Event for which all attempts have failed may be queued again at once.
func (r *Recorder) Report(problem Problem) {
	event := eventFor(problem, r.nodeName)
	r.mu.Lock()
	defer r.mu.Unlock()
	if at, ok := r.queued[keyOf(event)]; ok && time.Since(at) < lifetime {
		return
	}
	queue := r.queue
	if problem.Service == (cluster.Name{}) {
		queue = r.nodeQueue
	}
	select {
	case queue <- event:
		maps.DeleteFunc(r.queued, func(_ cluster.Name, at time.Time) bool { return time.Since(at) >= lifetime })
		r.queued[keyOf(event)] = time.Now()
	default:
	}
}

func keyOf(event cluster.Event) cluster.Name {
	return cluster.Name{Namespace: event.Service.Namespace, Name: event.Name}
}

// Run sends Events until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	for {
		queue := r.queue
		if len(r.nodeQueue) > 0 {
			queue = nil
		}
		select {
		case <-ctx.Done():
			return
		case event := <-r.nodeQueue:
			r.deliver(ctx, event)
		case event := <-queue:
			r.deliver(ctx, event)
		}
	}
}

func (r *Recorder) deliver(ctx context.Context, event cluster.Event) {
	var err error
	for range attempts {
		if !wait.Sleep(ctx, r.tokens.Reserve().Delay()+rand.N(maxDelay)) {
			return
		}
		switch err = r.send(ctx, event); {
		case err == nil, ctx.Err() != nil:
			return
		case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return // the namespace is being deleted, and the Service with it
		case apierrors.IsForbidden(err):
			r.log.Warn("The proxy may not create Events, and will try again in an hour; bind the proxy's user to the ClusterRole system:node-proxier", zap.Error(err))
			wait.Sleep(ctx, lifetime)
			return
		}
	}
	r.log.Warn("Cannot send an Event", zap.Error(err))
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.queued, keyOf(event))
}

func (r *Recorder) send(ctx context.Context, event cluster.Event) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	return r.sender.SendEvent(ctx, event)
}
