package source

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// refusalBackoff is the delay between the attempts of one watcher when the server answers with an error. It starts at
// between 0.25 and 0.5 s and, like client-go's default, grows to between 30 and 60 s.
var refusalBackoff = utilwait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 20, Cap: 30 * time.Second}

// A watcher's refusalBackoff starts over if its previous pause began more than backoffReset ago.
const backoffReset = 2 * time.Minute

// object is a pointer to an API object.
type object interface {
	metav1.Object
	runtime.Object
	Unmarshal(protobuf []byte) error
}

// watcher lists and watches one API resource. It converts each object to a smaller value of type V, and reports each
// change by calling set, remove or replace. It acts as the store of a cache.Reflector, but keeps no objects.
type watcher[O object, V any] struct {
	client    *rest.RESTClient
	outage    *outage
	contact   *contact // nil if the resource does not count towards the age of the store
	resource  string
	newObject func() O
	// reuse, if set, empties an object but keeps its largest array, so that the next item of a list can be decoded into the object.
	reuse  func(O)
	labels string
	fields string
	// fieldsOptional allows the watcher to drop the field selector if the server rejects it. Servers before
	// Kubernetes 1.31 cannot select Services by spec.clusterIP (kubernetes/kubernetes#123905).
	fieldsOptional bool
	fieldsRefused  atomic.Bool

	// Only the goroutine of run uses these two fields.
	backoff   utilwait.Backoff
	lastPause time.Time

	convert func(O) *V // returns nil for an object that the proxy ignores
	set     func(cluster.Name, *V)
	remove  func(cluster.Name)
	replace func(map[cluster.Name]*V)
}

var _ cache.TransformingStore = (*watcher[object, cluster.Service])(nil)

// run lists and watches until ctx ends.
func (w *watcher[O, V]) run(ctx context.Context) {
	source := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
	reflector := cache.NewReflectorWithOptions(source, w.newObject(), w, cache.ReflectorOptions{
		Name:   w.resource,
		Logger: new(klog.FromContext(ctx)),
		// The reflector uses this backoff only for a 429 that arrives inside an open watch.
		Backoff: new(refusalBackoff),
	})
	// Reflector.RunWithContext would add its own delay to the outage's, and could not end that delay early.
	for ctx.Err() == nil {
		if err := reflector.ListAndWatchWithContext(ctx); err != nil {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
		w.contact.set(w.resource, false)
		w.pause(ctx)
	}
}

// pause waits between two attempts. During an outage it returns at once, because outage.throttle delays the
// next request. Backoff.DelayWithReset does not fit here: it starts over every backoffReset even while the
// server still refuses, so the short first delays would cause more requests than client-go makes.
func (w *watcher[O, V]) pause(ctx context.Context) {
	if w.outage.ongoing() {
		return
	}
	if time.Since(w.lastPause) > backoffReset {
		w.backoff = refusalBackoff
	}
	w.lastPause = time.Now()
	wait.Sleep(ctx, w.backoff.Step())
}

func (w *watcher[O, V]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	w.outage.throttle(ctx)
	body, err := w.request(options).Stream(ctx)
	if w.dropFields(err) {
		return w.list(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return w.decodeList(body)
}

// watch opens a watch. It repeats the request if the server rejects an optional field selector, and after a refused
// connection or status 429. It returns every other error to the reflector. The reflector would also retry after a
// refused connection or a 429, but its sleep ignores ctx (Reflector.watchList in client-go v0.37), which would delay
// the proxy's exit by up to a minute.
func (w *watcher[O, V]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	w.contact.set(w.resource, false) // the previous watch, if any, has ended
	for {
		w.outage.throttle(ctx)
		events, err := w.request(options).Watch(ctx)
		if utilnet.IsConnectionRefused(err) || apierrors.IsTooManyRequests(err) {
			w.pause(ctx)
		} else if !w.dropFields(err) {
			// After a timeout or an EOF, Request.Watch returns no error and a watch that is already closed. A watch that
			// starts with the list is up to date only at Replace.
			_, open := events.(*watch.StreamWatcher)
			w.contact.set(w.resource, open && options.SendInitialEvents == nil)
			return events, err
		}
	}
}

func (w *watcher[O, V]) request(options metav1.ListOptions) *rest.Request {
	options.LabelSelector = w.labels
	if !w.fieldsRefused.Load() {
		options.FieldSelector = w.fields
	}
	return get(w.client, w.resource, options)
}

// dropFields stops the use of an optional field selector if err is status 400 (Bad Request). It reports whether the
// caller should repeat the request without the selector.
func (w *watcher[O, V]) dropFields(err error) bool {
	return w.fieldsOptional && apierrors.IsBadRequest(err) && !w.fieldsRefused.Swap(true)
}

func (w *watcher[O, V]) compactObject(obj O) *compact[V] {
	return &compact[V]{name: nameOf(obj), value: w.convert(obj)}
}

// compact converts an item from the reflector. The item is an API object, or is already converted.
func (w *watcher[O, V]) compact(item any) (*compact[V], error) {
	switch item := item.(type) {
	case *compact[V]:
		return item, nil
	case O:
		return w.compactObject(item), nil
	}
	return nil, fmt.Errorf("unexpected %T among %s", item, w.resource)
}

func nameOf(obj metav1.Object) cluster.Name {
	return cluster.Name{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Transformer makes the reflector convert each object of a streamed list on arrival, so that the full API
// objects are never all in memory.
func (w *watcher[O, V]) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return w.compact(item) }
}

func (w *watcher[O, V]) Add(item any) error { return w.Update(item) }

func (w *watcher[O, V]) Update(item any) error {
	entry, err := w.compact(item)
	switch {
	case err != nil:
		return err
	case entry.value == nil:
		w.remove(entry.name)
	default:
		w.set(entry.name, entry.value)
	}
	return nil
}

func (w *watcher[O, V]) Delete(item any) error {
	obj, ok := item.(O)
	if !ok {
		return fmt.Errorf("unexpected %T among %s", item, w.resource)
	}
	w.remove(nameOf(obj))
	return nil
}

func (w *watcher[O, V]) Replace(items []any, _ string) error {
	all := make(map[cluster.Name]*V, len(items))
	for _, item := range items {
		entry, err := w.compact(item)
		if err != nil {
			return err
		}
		if entry.value != nil {
			all[entry.name] = entry.value
		}
	}
	w.contact.set(w.resource, true)
	w.replace(all)
	return nil
}

func (w *watcher[O, V]) Resync() error { return nil }
