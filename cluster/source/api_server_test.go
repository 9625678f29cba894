package source

import (
	"encoding/binary"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// fakeServer lists and watches in protobuf, as an API server does.
type fakeServer struct {
	*httptest.Server
	t       *testing.T
	encoder runtime.Encoder
	// old servers neither stream lists nor select Services by clusterIP.
	old bool

	mu        sync.Mutex
	objects   map[string]map[string]object // by resource, then by name
	history   []fakeEvent                  // the resource version is the index plus 1
	compacted int                          // watches from before this version are too old
	changed   chan struct{}                // closed and replaced at each event
	watches   map[string]int               // open ones, by resource and selectors
	denyPeers bool
}

type fakeEvent struct {
	resource string
	kind     watch.EventType
	object   object
}

var fakeKinds = map[string]struct {
	example object
	list    runtime.Object
}{
	"services":       {&corev1.Service{}, &corev1.ServiceList{}},
	"nodes":          {&corev1.Node{}, &corev1.NodeList{}},
	"endpointslices": {&discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{}},
}

func newFakeServer(t *testing.T, old bool) *fakeServer {
	s := &fakeServer{t: t, old: old, changed: make(chan struct{}), watches: map[string]int{}}
	s.objects = map[string]map[string]object{"services": {}, "nodes": {}, "endpointslices": {}}
	codecs := newCodecs()
	protobuf, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	s.encoder = codecs.EncoderForVersion(protobuf.Serializer, schema.GroupVersions{corev1.SchemeGroupVersion, discoveryv1.SchemeGroupVersion})
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *fakeServer) apply(manifests ...string) {
	for _, text := range manifests {
		switch {
		case strings.Contains(text, "kind: Service"):
			s.record("services", watch.Modified, fromYAML[corev1.Service](s.t, text), false)
		case strings.Contains(text, "kind: Node"):
			s.record("nodes", watch.Modified, fromYAML[corev1.Node](s.t, text), false)
		default:
			s.record("endpointslices", watch.Modified, fromYAML[discoveryv1.EndpointSlice](s.t, text), false)
		}
	}
}

// remove deletes an object. If missed is set, watches expire instead of seeing it.
func (s *fakeServer) remove(resource, name string, missed bool) {
	obj := fakeKinds[resource].example.DeepCopyObject().(object)
	obj.SetName(name)
	s.record(resource, watch.Deleted, obj, missed)
}

func (s *fakeServer) record(resource string, kind watch.EventType, obj object, missed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history = append(s.history, fakeEvent{resource, kind, obj})
	obj.SetResourceVersion(strconv.Itoa(len(s.history)))
	s.objects[resource][obj.GetName()] = obj
	if kind == watch.Deleted {
		delete(s.objects[resource], obj.GetName())
	}
	if missed {
		s.compacted = len(s.history)
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *fakeServer) openWatches() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.watches, func(_ string, open int) bool { return open == 0 })
	return strings.Join(slices.Sorted(maps.Keys(s.watches)), "\n")
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	resource := path.Base(r.URL.Path)
	query := r.URL.Query()
	selector := query.Get("fieldSelector")
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	refuse := func(code int) {
		w.WriteHeader(code)
		_, _ = w.Write(s.encode(&metav1.Status{Status: metav1.StatusFailure, Code: int32(code)}))
	}
	switch {
	case !strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf):
		refuse(http.StatusNotAcceptable)
	case s.old && query.Has("sendInitialEvents"):
		refuse(http.StatusUnprocessableEntity)
	case s.old && strings.Contains(selector, "clusterIP"):
		refuse(http.StatusBadRequest)
	case s.denyPeers && resource == "nodes" && selector == "":
		refuse(http.StatusForbidden)
	case query.Has("watch"):
		s.serveWatch(w, r, resource)
	case !s.old:
		s.t.Errorf("%s were listed in one piece by a server that streams", resource)
	default:
		list := fakeKinds[resource].list.DeepCopyObject()
		var items []runtime.Object
		for _, obj := range s.objects[resource] {
			if selected(r, obj) {
				items = append(items, obj)
			}
		}
		if err := meta.SetList(list, items); err != nil {
			s.t.Error(err)
		}
		list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(len(s.history)))
		_, _ = w.Write(s.encode(list))
	}
}

func selected(r *http.Request, obj object) bool {
	name, byName := strings.CutPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	return !byName || name == obj.GetName()
}

// serveWatch is called with the lock held, and releases it while it waits.
func (s *fakeServer) serveWatch(w http.ResponseWriter, r *http.Request, resource string) {
	query := r.URL.Query()
	key := strings.Join(strings.Fields(resource+" "+query.Get("labelSelector")+" "+query.Get("fieldSelector")), " ")
	s.watches[key]++
	defer func() { s.watches[key]-- }()
	send := func(kind watch.EventType, obj runtime.Object) {
		frame, err := (&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: s.encode(obj)}}).Marshal()
		if err != nil {
			s.t.Error(err)
		}
		_, _ = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	}

	version, _ := strconv.Atoi(query.Get("resourceVersion"))
	if query.Has("sendInitialEvents") {
		version = len(s.history)
		for _, obj := range s.objects[resource] {
			if selected(r, obj) {
				send(watch.Added, obj)
			}
		}
		bookmark := fakeKinds[resource].example.DeepCopyObject().(object)
		bookmark.SetResourceVersion(strconv.Itoa(version))
		bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		send(watch.Bookmark, bookmark)
	}
	for r.Context().Err() == nil {
		if version < s.compacted {
			send(watch.Error, &apierrors.NewResourceExpired("too old resource version").ErrStatus)
			return
		}
		for _, event := range s.history[version:] {
			if event.resource == resource && selected(r, event.object) {
				send(event.kind, event.object)
			}
		}
		version = len(s.history)
		w.(http.Flusher).Flush()
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
		s.mu.Lock()
	}
}

func (s *fakeServer) encode(obj runtime.Object) []byte {
	data, err := runtime.Encode(s.encoder, obj)
	if err != nil {
		s.t.Error(err)
	}
	return data
}
