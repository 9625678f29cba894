package cluster

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

// reconnect spaces attempts by 0.25 s at first and by 2.5 to 5 s at most.
var reconnect = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 5, Cap: 2500 * time.Millisecond}

// object is a pointer to an API object.
type object interface {
	metav1.Object
	runtime.Object
	Unmarshal(protobuf []byte) error
}

// feed follows one resource, and hands its objects on as compact values of
// type V. It is the store of a cache.Reflector, but keeps nothing itself.
type feed[O object, V any] struct {
	client    *rest.RESTClient
	resource  string
	newObject func() O
	labels    string
	fields    string
	// fieldsOptional marks a field selector that only saves work, and that
	// older servers refuse.
	fieldsOptional bool
	fieldsRefused  atomic.Bool

	convert func(O) *V // returns nil for an object that does not count
	set     func(Name, *V)
	remove  func(Name)
	replace func(map[Name]*V)
}

var _ cache.TransformingStore = (*feed[object, Service])(nil)

// run lists and watches until ctx ends.
func (f *feed[O, V]) run(ctx context.Context) {
	logger, backoff := klog.FromContext(ctx), reconnect
	source := &cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}
	cache.NewReflectorWithOptions(source, f.newObject(), f, cache.ReflectorOptions{
		Name:    f.resource,
		Logger:  &logger,
		Backoff: &backoff,
		Clock:   stoppingClock{ctx: ctx},
	}).RunWithContext(ctx)
}

func (f *feed[O, V]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := f.decodeList(f.request(options).Do(ctx))
	if f.dropFields(err) {
		return f.list(ctx, options)
	}
	return list, err
}

func (f *feed[O, V]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	events, err := f.request(options).Watch(ctx)
	if f.dropFields(err) {
		return f.watch(ctx, options)
	}
	return events, err
}

func (f *feed[O, V]) request(options metav1.ListOptions) *rest.Request {
	options.LabelSelector = f.labels
	if !f.fieldsRefused.Load() {
		options.FieldSelector = f.fields
	}
	return f.client.Get().Resource(f.resource).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// dropFields reports whether a request is worth repeating without the field selector.
func (f *feed[O, V]) dropFields(err error) bool {
	return f.fieldsOptional && apierrors.IsBadRequest(err) && !f.fieldsRefused.Swap(true)
}

func (f *feed[O, V]) compactObject(obj O) *compact[V] {
	return &compact[V]{name: nameOf(obj), value: f.convert(obj)}
}

// compact takes an item from the reflector, which may be compact already.
func (f *feed[O, V]) compact(item any) (*compact[V], error) {
	switch item := item.(type) {
	case *compact[V]:
		return item, nil
	case O:
		return f.compactObject(item), nil
	}
	return nil, fmt.Errorf("unexpected %T among %s", item, f.resource)
}

func nameOf(obj metav1.Object) Name { return Name{Namespace: obj.GetNamespace(), Name: obj.GetName()} }

// Transformer lets the reflector drop each object of a streamed list on arrival.
func (f *feed[O, V]) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return f.compact(item) }
}

func (f *feed[O, V]) Add(item any) error { return f.Update(item) }

func (f *feed[O, V]) Update(item any) error {
	entry, err := f.compact(item)
	switch {
	case err != nil:
		return err
	case entry.value == nil:
		f.remove(entry.name)
	default:
		f.set(entry.name, entry.value)
	}
	return nil
}

func (f *feed[O, V]) Delete(item any) error {
	obj, ok := item.(O)
	if !ok {
		return fmt.Errorf("unexpected %T among %s", item, f.resource)
	}
	f.remove(nameOf(obj))
	return nil
}

func (f *feed[O, V]) Replace(items []any, _ string) error {
	all := make(map[Name]*V, len(items))
	for _, item := range items {
		entry, err := f.compact(item)
		if err != nil {
			return err
		}
		if entry.value != nil {
			all[entry.name] = entry.value
		}
	}
	f.replace(all)
	return nil
}

func (f *feed[O, V]) Resync() error { return nil }

// stoppingClock ends its waits with a context. The reflector sleeps between
// attempts at a streamed list without looking at its own, which would hold up
// an exit during an outage.
type stoppingClock struct {
	clock.RealClock
	ctx context.Context
}

func (c stoppingClock) After(d time.Duration) <-chan time.Time {
	fired := make(chan time.Time, 1)
	ctx, cancel := context.WithTimeout(c.ctx, d)
	context.AfterFunc(ctx, func() {
		cancel()
		fired <- time.Now()
	})
	return fired
}
