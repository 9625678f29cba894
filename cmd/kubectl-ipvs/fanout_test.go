package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

var (
	currentView = output.Freshness{Source: output.SourceProxy}
	staleView   = output.Freshness{Source: output.SourceProxy, AgeSeconds: 300, Stale: true}
	readyStatus = output.Status{Version: "v2", Ready: true, Healthy: true, View: currentView}
	noMatch     = execResult{stderr: "ipvs-proxy: nothing matches among the Services\n", status: 1}
)

func TestEachNodeWithoutAnAnswerIsNamedWithTheReason(t *testing.T) {
	s := newStandIn(t, 1)
	for _, node := range []string{"older", "huge", "garbled", "failing"} {
		s.addNode(node, "app.kubernetes.io/name", "ipvs-proxy")
	}
	s.addNode("patched", "k8s-app", "kube-proxy")
	s.addNode("unpatched", "k8s-app", "kube-proxy")
	s.addNode("forbidden", "app.kubernetes.io/name", "ipvs-proxy").Namespace = "other"
	s.addNode("impostor", "app.kubernetes.io/name", "ipvs-proxy").Spec.HostNetwork = false
	s.addNode("crashing", "app.kubernetes.io/name", "ipvs-proxy").Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "ipvs-proxy", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}},
	}
	s.add("nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "bare"}})
	s.forbids = func(resource, namespace string) bool { return resource == "pods/exec" && namespace == "other" }
	s.dump = func(_ context.Context, node string, _ []string) execResult {
		switch node {
		case "older":
			return execResult{stderr: "ipvs-proxy: bad usage: unknown flag: --status", status: 2}
		case "huge":
			return execResult{stdout: `{"version": "` + strings.Repeat("x", maxDocumentBytes)}
		case "garbled":
			return execResult{stdout: "<html>"}
		case "failing":
			return execResult{stderr: "ipvs-proxy: no IPVS", status: 2}
		case "unpatched":
			return execResult{failure: `exec: "ipvs-proxy": executable file not found in $PATH`}
		}
		return jsonResult(readyStatus)
	}
	report := decodePrinted[statusReport](s.run(t, "status -o json").has(exitFindings))
	got := map[string]gapReason{}
	for _, u := range report.Unanswered {
		got[u.Node] = u.Reason
	}
	want := map[string]gapReason{
		"older": reasonOlderRelease, "huge": reasonTooLarge, "garbled": reasonFailed, "failing": reasonFailed,
		"unpatched": reasonKubeProxy, "forbidden": reasonForbidden, "impostor": reasonNoProxyPod, "crashing": reasonNotRunning, "bare": reasonNoProxyPod,
	}
	if diff := cmp.Diff(want, got); diff != "" || len(report.Nodes) != 2 {
		t.Errorf("%d nodes have answered, want 2; the others (-want +got):\n%s", len(report.Nodes), diff)
	}
}

func TestASilentNodeIsNamed(t *testing.T) {
	s := newStandIn(t, 1)
	s.dump = func(ctx context.Context, _ string, _ []string) execResult {
		<-ctx.Done()
		return execResult{}
	}
	report := decodePrinted[statusReport](s.run(t, "status -o json --node-timeout=200ms").has(exitFindings))
	if len(report.Unanswered) != 1 || report.Unanswered[0].Node != "node000" || report.Unanswered[0].Reason != reasonTimeout {
		t.Errorf("got %+v, want a Timeout of node000", report.Unanswered)
	}
}

// No node answers until all have been asked, and there are more nodes than slots.
func TestSlowNodesHoldUpNoOther(t *testing.T) {
	s := newStandIn(t, maxStarting+1)
	var asked sync.WaitGroup
	asked.Add(maxStarting + 1)
	s.dump = func(context.Context, string, []string) execResult {
		asked.Done()
		asked.Wait()
		return jsonResult(readyStatus)
	}
	s.run(t, "status").has(0, "Ready: 65 of 65 nodes.")
}

func TestStatusSumsUpAndEscapes(t *testing.T) {
	s := newStandIn(t, pageSize+1)
	s.forbids = func(_, namespace string) bool { return namespace != "kube-system" }
	s.dump = func(_ context.Context, node string, _ []string) execResult {
		status := readyStatus
		switch node {
		case "node001":
			status.View = staleView
			status.Version = "v1\x1b[2J\u009b\u202e"
		case "node002":
			status.Ejections = []output.ServiceEjections{{Namespace: "shop", Name: "web", Endpoints: 2}}
			status.FailedWrites = []output.ServiceFailedWrite{{Namespace: "shop", Name: "db", FailedWrite: output.FailedWrite{Error: "no memory"}}}
		case "node003":
			return execResult{stderr: "\x1b]0;title\a", status: 2}
		}
		return jsonResult(status)
	}
	controls := []string{"\x1b", "\u009b", "\u202e", "\a", "\r"}
	s.run(t, "status").has(exitFindings, "Ready: 250 of 251 nodes.", "STALE: node node001 has had no contact with the API server for 5m0s",
		"Version v2 (249 nodes", "shop/web has 2 endpoints ejected (1 node: node002)", "shop/db has a failed write: no memory",
		"No answer from 1 node (node003)").lacks(controls...)
	asJSON := s.run(t, "status -o json")
	asJSON.lacks(controls...)
	if got := decodePrinted[statusReport](asJSON).Nodes[1].Version; got != "v1\x1b[2J\u009b\u202e" {
		t.Errorf("JSON has changed the version to %q", got)
	}
}

func TestAMissingRightIsNamedWithWhatToRunInstead(t *testing.T) {
	for _, command := range []string{"status", "rejected", "rejected --watch", "top", "connections web"} {
		s := newStandIn(t, 2)
		s.oneNamespaceOnly()
		s.run(t, command).has(exitError, "you lack the right to list pods in the namespace kube-system", "kubectl ipvs explain SERVICE")
		s.forbids = func(resource, _ string) bool { return resource == "pods/exec" }
		s.run(t, command).has(exitError, "you lack the right to create pods/exec in the namespace kube-system", "kubectl ipvs explain SERVICE")
	}
}

func TestBadArgumentsNameTheCause(t *testing.T) {
	s := newStandIn(t, 1)
	s.add("services", webService())
	s.dump = func(_ context.Context, _ string, args []string) execResult {
		if args[0] == "--status" {
			return jsonResult(readyStatus)
		}
		return noMatch
	}
	for args, want := range map[string]string{
		"status -o yaml":               "the formats are text and json",
		"explain":                      "give either a SERVICE or -f FILE",
		"explain -n a b/web":           `not in the namespace "a"`,
		"explain -- --diff":            "is not the NAME or NAMESPACE/NAME of a service",
		"explain wbe":                  `there is no Service "wbe" in the namespace "shop"`,
		"explain web --node nowhere":   `found no node "nowhere"`,
		"explain web --from nobody":    `--from shop/nobody: get pods: pods "nobody" not found`,
		"top --interval 3s":            "must be a multiple of 2s",
		"top svc/wbe":                  "no node has programmed the Service shop/wbe",
		"connections web --pod web-0":  "give either a SERVICE or --pod POD",
		"connections --pod nobody":     "no node knows the pod shop/nobody",
		"status --proxy-namespace=net": "found no proxy pod",
	} {
		s.run(t, args).has(exitError, want)
	}
}

func TestCompletion(t *testing.T) {
	s := newStandIn(t, 1)
	s.add("services", webService())
	s.add("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
	s.addPod("shop", "web-0", "node000", "10.1.0.1", "web")
	for typed, want := range map[string]string{
		"sta": "status", "explain w": "web", "top shop/": "shop/web", "explain web --node n": "node000",
		"connections --pod w": "web-0", "explain web --from kube-system/": "kube-system/node000", "status -n s": "shop",
	} {
		var out, errs strings.Builder
		run(t.Context(), slices.Concat([]string{"/bin/" + completerName, "--kubeconfig=" + s.kubeconfig}, patientFlags, strings.Fields(typed)), nil, &out, &errs)
		if got := strings.Fields(out.String()); len(got) == 0 || got[0] != want {
			t.Errorf("%q is completed to %q, want %s", typed, got, want)
		}
	}
}
