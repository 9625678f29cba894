package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{}) // as in main; the stand-in's WebSocket library logs each closed connection
	os.Exit(m.Run())
}

// standIn is an API server on loopback. It lists objects, and answers pods/exec by calling dump.
type standIn struct {
	objects map[string][]metav1.Object // by resource
	// forbids reports whether the user lacks the right to a resource. The namespace is empty for the whole cluster.
	forbids func(resource, namespace string) bool
	dump    func(ctx context.Context, node string, args []string) execResult

	kubeconfig string
}

type execResult struct {
	stdout, stderr string
	status         int
	// failure is an error of the container runtime.
	failure string
}

func jsonResult[T any](documents ...T) (result execResult) {
	for _, document := range documents {
		text, _ := json.Marshal(document)
		result.stdout += string(text) + "\n"
	}
	return result
}

func nodeName(i int) string { return fmt.Sprintf("node%03d", i) }

// newStandIn starts a cluster whose nodes each have a proxy pod. The user's namespace is "shop".
func newStandIn(t testing.TB, nodes int) *standIn {
	s := &standIn{objects: map[string][]metav1.Object{}, forbids: func(string, string) bool { return false }}
	for i := range nodes {
		s.addNode(nodeName(i), "app.kubernetes.io/name", "ipvs-proxy")
	}
	server := httptest.NewTLSServer(s)
	t.Cleanup(server.Close)
	s.kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf(`{"kind": "Config", "apiVersion": "v1", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}], "users": [{"name": "u", "user": {"token": "t"}}],
		"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "shop"}}]}`, server.URL)
	if err := os.WriteFile(s.kubeconfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *standIn) add(resource string, object metav1.Object) {
	s.objects[resource] = append(s.objects[resource], object)
}

// addNode adds a node and its proxy pod, which has the node's name.
func (s *standIn) addNode(node, label, container string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: node, Labels: map[string]string{label: container}},
		Spec:       corev1.PodSpec{NodeName: node, HostNetwork: true, Containers: []corev1.Container{{Name: container}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	s.add("nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}})
	s.add("pods", pod)
	return pod
}

func (s *standIn) addPod(namespace, name, node, ip, app string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	s.add("pods", pod)
	return pod
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := strings.Split(path, "/")
	var namespace string
	if parts[0] == "namespaces" && len(parts) > 2 {
		namespace = parts[1]
		parts = parts[2:]
	}
	resource := parts[0]
	if len(parts) == 3 {
		resource += "/" + parts[2]
	}
	w.Header().Set("Content-Type", "application/json")
	switch {
	case s.forbids(resource, namespace):
		writeStatus(w, apierrors.NewForbidden(schema.GroupResource{Resource: parts[0]}, "", fmt.Errorf("User \"u\" cannot use resource %q", resource)))
	case resource == "pods/exec":
		s.exec(w, r, parts[1])
	case len(parts) == 2:
		for _, object := range s.objects[resource] {
			if object.GetNamespace() == namespace && object.GetName() == parts[1] {
				_ = json.NewEncoder(w).Encode(object)
				return
			}
		}
		writeStatus(w, apierrors.NewNotFound(schema.GroupResource{Resource: resource}, parts[1]))
	default:
		s.list(w, r, resource, namespace)
	}
}

func writeStatus(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status)
}

func (s *standIn) list(w io.Writer, r *http.Request, resource, namespace string) {
	selector, _ := labels.Parse(r.FormValue("labelSelector"))
	var page struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []metav1.Object `json:"items"`
	}
	page.Items = slices.DeleteFunc(slices.Clone(s.objects[resource]), func(object metav1.Object) bool {
		return namespace != "" && object.GetNamespace() != namespace || !selector.Matches(labels.Set(object.GetLabels()))
	})
	start, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	page.Items = page.Items[start:]
	if len(page.Items) > limit {
		page.Items = page.Items[:limit]
		page.Metadata.Continue = strconv.Itoa(start + limit)
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (s *standIn) exec(w http.ResponseWriter, r *http.Request, node string) {
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{remotecommand.StreamProtocolV5Name: {
		Binary: true, Channels: []wsstream.ChannelType{wsstream.ReadChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel},
	}})
	_, streams, err := conn.Open(w, r)
	if err != nil {
		return
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(r.Context())
	go func() {
		_, _ = io.Copy(io.Discard, streams[remotecommand.StreamStdIn]) // ends when the client hangs up
		cancel()
	}()
	result := execResult{failure: "not a run of ipvsctl-dump with -o json"}
	if command := r.URL.Query()["command"]; len(command) >= 4 && strings.Join(slices.Concat(command[:2], command[len(command)-2:]), " ") == "ipvs-proxy ipvsctl-dump -o json" {
		result = s.dump(ctx, node, command[2:len(command)-2])
	}
	for chunk := range slices.Chunk([]byte(result.stdout), 32<<10) {
		_, _ = streams[remotecommand.StreamStdOut].Write(chunk)
	}
	_, _ = io.WriteString(streams[remotecommand.StreamStdErr], result.stderr)
	status := metav1.Status{Status: metav1.StatusSuccess}
	if result.failure != "" {
		status = metav1.Status{Status: metav1.StatusFailure, Message: result.failure}
	} else if result.status != 0 {
		causes := []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(result.status)}}
		status = metav1.Status{Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason, Details: &metav1.StatusDetails{Causes: causes}}
	}
	text, _ := json.Marshal(status)
	_, _ = streams[remotecommand.StreamErr].Write(text)
}

// oneNamespaceOnly leaves the user with rights in the namespace "shop" alone.
func (s *standIn) oneNamespaceOnly() {
	s.forbids = func(_, namespace string) bool { return namespace != "shop" }
}

// addSlices adds the slices that the cluster would make for the Service.
func (s *standIn) addSlices(service *corev1.Service, pods ...*corev1.Pod) []*discoveryv1.EndpointSlice {
	made := slicesOfPods(service, pods)
	for _, slice := range made {
		s.add("endpointslices", slice)
	}
	return made
}

// printed is the result of one command.
type printed struct {
	testing.TB
	stdout, stderr string
	status         int
}

func (s *standIn) run(t testing.TB, args string) printed { return runWith(t, s.kubeconfig, "", args) }

// patientFlags keep a busy machine from running into a timeout. A later flag overrides them.
var patientFlags = []string{"--node-timeout=5m", "--request-timeout=5m"}

func runWith(t testing.TB, kubeconfig, stdin, args string) printed {
	var stdout, stderr strings.Builder
	status := run(t.Context(), slices.Concat([]string{"kubectl-ipvs", "--kubeconfig=" + kubeconfig}, patientFlags, strings.Fields(args)), strings.NewReader(stdin), &stdout, &stderr)
	return printed{t, stdout.String(), stderr.String(), status}
}

// text returns both outputs, with one space for each run of white space.
func (p printed) text() string { return strings.Join(strings.Fields(p.stdout+p.stderr), " ") }

func (p printed) has(status int, texts ...string) printed {
	p.Helper()
	missing := slices.DeleteFunc(texts, func(text string) bool { return strings.Contains(p.text(), text) })
	if p.status != status || len(missing) > 0 {
		p.Errorf("the status is %d, want %d; the output lacks %q:\n%.6000s%s", p.status, status, missing, p.stdout, p.stderr)
	}
	return p
}

func (p printed) lacks(texts ...string) {
	p.Helper()
	for _, text := range texts {
		if strings.Contains(p.stdout+p.stderr, text) {
			p.Errorf("the output has %q:\n%.6000s%s", text, p.stdout, p.stderr)
		}
	}
}

func decodePrinted[T any](p printed) (document T) {
	p.Helper()
	if err := json.Unmarshal([]byte(p.stdout), &document); err != nil {
		p.Fatalf("%v in:\n%s%s", err, p.stdout, p.stderr)
	}
	return document
}
