package source

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func TestCheck(t *testing.T) {
	denyWatch := func(r *http.Request) int {
		if r.URL.Query().Has("watch") && strings.HasSuffix(r.URL.Path, "/endpointslices") {
			return http.StatusForbidden
		}
		return 0
	}
	always := func(code int) func(*http.Request) int { return func(*http.Request) int { return code } }
	good := nodeYAML("n1", "10.9.0.1")
	for name, tc := range map[string]struct {
		node   string
		refuse func(*http.Request) int
		want   string
	}{
		"ready":           {good, always(0), "<nil>"},
		"another name":    {nodeYAML("n2", "10.9.0.1"), always(0), "<nil>"},
		"no address":      {nodeYAML("n1", "''"), always(0), "<nil>"},
		"one verb denied": {good, denyWatch, "watch endpointslices: bind"},
		"no role":         {good, always(http.StatusForbidden), "watch services, endpointslices, nodes: bind"},
		"bad credentials": {good, always(http.StatusUnauthorized), "rejects the credentials"},
		"broken server":   {good, always(http.StatusBadGateway), "check its address"},
	} {
		t.Run(name, func(t *testing.T) {
			backend := newFakeServer(t, true)
			backend.apply(tc.node)
			api := apiFor(t, func(w http.ResponseWriter, r *http.Request) {
				check(t, http.MethodGet, r.Method)
				if code := tc.refuse(r); code != 0 {
					w.WriteHeader(code)
					return
				}
				backend.ServeHTTP(w, r)
			})
			if got := fmt.Sprint(api.Check(t.Context())); !strings.Contains(got, tc.want) {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func apiFor(t *testing.T, handler http.HandlerFunc) *API {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	api, err := NewAPI(APIConfig{Master: server.URL, NodeName: "n1", WatchPeers: true})
	must(t, err)
	return api
}

func TestSendEvent(t *testing.T) {
	protobuf, _ := runtime.SerializerInfoForMediaType(newCodecs().SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	for _, code := range []int{http.StatusCreated, http.StatusConflict, http.StatusForbidden} {
		received := make(chan *corev1.Event, 1)
		api := apiFor(t, func(w http.ResponseWriter, r *http.Request) {
			check(t, "POST /api/v1/namespaces/default/events", r.Method+" "+r.URL.Path)
			body, _ := io.ReadAll(r.Body)
			event := &corev1.Event{}
			check(t, nil, runtime.DecodeInto(protobuf.Serializer, body, event))
			received <- event
			w.WriteHeader(code)
		})
		err := api.SendEvent(t.Context(), cluster.Event{Name: "web.1", Service: web, UID: "u", Reason: "Why", Message: "what"})
		check(t, code == http.StatusForbidden, err != nil)
		check(t, code == http.StatusForbidden, apierrors.IsForbidden(err))
		got := <-received
		check(t, corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: "default", Name: "web", UID: "u"}, got.InvolvedObject)
		check(t, []string{"web.1", "Warning", "Why", "what", "n1"}, []string{got.Name, got.Type, got.Reason, got.Message, got.Source.Host})
	}
}

func TestSendEventAboutTheNode(t *testing.T) {
	protobuf, _ := runtime.SerializerInfoForMediaType(newCodecs().SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	received := make(chan *corev1.Event, 1)
	api := apiFor(t, func(w http.ResponseWriter, r *http.Request) {
		check(t, "/api/v1/namespaces/default/events", r.URL.Path)
		body, _ := io.ReadAll(r.Body)
		event := &corev1.Event{}
		check(t, nil, runtime.DecodeInto(protobuf.Serializer, body, event))
		received <- event
		w.WriteHeader(http.StatusCreated)
	})
	must(t, api.SendEvent(t.Context(), cluster.Event{Name: "e"}))
	check(t, corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: "n1", UID: "n1"}, (<-received).InvolvedObject)
}
