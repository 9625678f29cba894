package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// checkServer stands in for an API server with one node, and a Service with a misspelt annotation in each of the
// namespaces shop and bank.
type checkServer struct {
	// forbids reports whether a request is refused. Nil allows every request.
	forbids func(verb, resource, namespace string) bool
	// fails holds the status with which the creation or deletion of a DaemonSet fails. With 504, the write still happens.
	fails map[string]int
	// onCreate runs before the reply to the creation of a DaemonSet.
	onCreate func()
	// mark is that of the node's answer, or empty for ok.
	mark string

	mu         sync.Mutex
	daemonSets []appsv1.DaemonSet
	created    *appsv1.DaemonSet
}

// check runs the command against s.
func (s *checkServer) check(ctx context.Context, t *testing.T, args ...string) (status int, stdout, stderr string) {
	server := httptest.NewServer(s)
	defer server.Close()
	defer server.CloseClientConnections()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf(`{current-context: a, clusters: [{name: a, cluster: {server: %q}}], contexts: [{name: a, context: {cluster: a, namespace: shop}}]}`, server.URL)
	if err := os.WriteFile(kubeconfig, []byte("---\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	var out, errs strings.Builder
	status = run(ctx, slices.Concat([]string{"kubectl-ipvs", "check", "--kubeconfig", kubeconfig}, args), nil, &out, &errs)
	return status, out.String(), errs.String()
}

func (s *checkServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var namespace, name string
	resource := path.Base(r.URL.Path)
	if _, rest, found := strings.Cut(r.URL.Path, "/namespaces/"); found {
		namespace, rest, _ = strings.Cut(rest, "/")
		resource, name, _ = strings.Cut(rest, "/")
	}
	verb := map[string]string{http.MethodGet: "list", http.MethodPost: "create", http.MethodDelete: "delete"}[r.Method]
	forbids := func(verb, resource, namespace string) bool {
		return s.forbids != nil && s.forbids(verb, resource, namespace)
	}
	switch {
	case resource == accessReviewResource.name:
		var review authorizationv1.SelfSubjectAccessReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		right := review.Spec.ResourceAttributes
		fmt.Fprintf(w, `{"status": {"allowed": %t}}`, !forbids(right.Verb, right.Resource, right.Namespace))
	case forbids(verb, resource, namespace):
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Query().Has("sendInitialEvents"):
		w.WriteHeader(http.StatusUnprocessableEntity)
	case r.URL.Query().Has("watch"):
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	case resource == "configmaps":
		fmt.Fprint(w, `{"data": {"config.conf": "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: ipvs"}}`)
	case resource == "daemonsets":
		s.serveDaemonSets(w, r, verb, name)
	default:
		s.serveList(w, r, resource, namespace)
	}
}

func (s *checkServer) serveList(w http.ResponseWriter, r *http.Request, resource, namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var items []string
	kind := `"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSliceList"`
	switch resource {
	case "services":
		kind = `"apiVersion": "v1", "kind": "ServiceList"`
		for i, owner := range []string{"shop", "bank"} {
			if namespace == "" || namespace == owner {
				items = append(items, fmt.Sprintf(`{"metadata": {"namespace": %q, "name": "web", "annotations": {"ipvs-proxy.io/weights": "*=1", "ipvs-proxy/slow-start": "\u001b"}},
					"spec": {"clusterIP": "10.96.0.%d", "ports": [{"port": 80}]}}`, owner, i+2))
			}
		}
	case "nodes":
		kind = `"apiVersion": "v1", "kind": "NodeList"`
		if !strings.Contains(r.URL.Query().Get("fieldSelector"), "metadata.name=") {
			items = append(items, `{"metadata": {"name": "node1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
		}
	case "pods":
		kind = `"apiVersion": "v1", "kind": "PodList"`
		if s.created != nil && r.URL.Query().Get("labelSelector") == metav1.FormatLabelSelector(s.created.Spec.Selector) {
			answer := fmt.Sprintf(`[{"mark": %q, "subject": "kernel", "text": "Linux 6.12"}]`, cmp.Or(s.mark, "ok"))
			items = append(items, fmt.Sprintf(`{"spec": {"nodeName": "node1"}, "status": {"initContainerStatuses": [{"state": {"terminated": {"message": %q}}}]}}`, answer))
		}
	}
	fmt.Fprintf(w, `{%s, "metadata": {"resourceVersion": "1"}, "items": [%s]}`, kind, strings.Join(items, ","))
}

func (s *checkServer) serveDaemonSets(w http.ResponseWriter, r *http.Request, verb, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if status := s.fails[verb]; status != 0 {
		w.WriteHeader(status)
		if status != http.StatusGatewayTimeout {
			return
		}
	}
	i := slices.IndexFunc(s.daemonSets, func(d appsv1.DaemonSet) bool { return d.Name == name })
	switch {
	case verb == "create":
		_ = json.NewDecoder(r.Body).Decode(&s.created)
		s.created.UID = "created"
		s.daemonSets = append(s.daemonSets, *s.created)
		if s.onCreate != nil {
			s.onCreate()
		}
		_ = json.NewEncoder(w).Encode(s.created)
	case name == "":
		key, value, _ := strings.Cut(r.URL.Query().Get("labelSelector"), "=")
		selected := slices.DeleteFunc(slices.Clone(s.daemonSets), func(d appsv1.DaemonSet) bool { return d.Labels[key] != value })
		_ = json.NewEncoder(w).Encode(appsv1.DaemonSetList{Items: selected})
	case i < 0:
		w.WriteHeader(http.StatusNotFound)
	case verb == "delete":
		var options metav1.DeleteOptions
		_ = json.NewDecoder(r.Body).Decode(&options)
		if wanted := options.Preconditions; wanted != nil && wanted.UID != nil && *wanted.UID != s.daemonSets[i].UID {
			w.WriteHeader(http.StatusConflict)
			return
		}
		s.daemonSets = slices.Delete(s.daemonSets, i, i+1)
		fmt.Fprint(w, "{}")
	default:
		_ = json.NewEncoder(w).Encode(s.daemonSets[i])
	}
}
