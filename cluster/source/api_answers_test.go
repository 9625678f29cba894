package source

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
)

// fleetServer serves the check's DaemonSet, and these objects in pages.
func fleetServer(t *testing.T, nodes, pods []string) (api *API, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	return apiFor(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Type", "application/json")
		items := map[string][]string{"/api/v1/nodes": nodes, "/api/v1/namespaces/kube-system/pods": pods}[r.URL.Path]
		switch {
		case r.URL.Path == "/apis/apps/v1/namespaces/kube-system/daemonsets/ipvs-proxy-check":
			_, _ = io.WriteString(w, `{"metadata":{"creationTimestamp":"2026-01-02T00:00:00Z","annotations":{"deprecated.daemonset.template.generation":"2"}}}`)
			return
		case strings.Contains(r.URL.Path, "/secret/"):
			w.WriteHeader(http.StatusForbidden)
			return
		case path.Base(r.URL.Path) == CheckDaemonSet:
			w.WriteHeader(http.StatusNotFound)
			return
		}
		first, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
		end := min(first+limit, len(items))
		next := ""
		if end < len(items) {
			next = strconv.Itoa(end)
		}
		page, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{metadata: {continue: %q}, items: [%s]}", next, strings.Join(items[first:end], ",")))
		if err != nil {
			t.Error(err)
		}
		_, _ = w.Write(page)
	}), requests
}

const (
	currentPod = `metadata: {name: p, creationTimestamp: "2026-01-02T00:00:00Z", labels: {pod-template-generation: "2"}}`
	podDone    = `status: {initContainerStatuses: [{state: {terminated: {exitCode: 0, message: found, finishedAt: "2026-01-02T00:00:09Z"}}}]}`
)

func readyNode(name string) string {
	return `{metadata: {name: ` + name + `}, status: {conditions: [{type: Ready, status: "True"}]}}`
}

func TestAnswersSayWhyANodeIsSilent(t *testing.T) {
	on := func(metadata, status string) string {
		return "{" + metadata + ", spec: {nodeName: n1}, " + status + "}"
	}
	state := func(text string) string { return on(currentPod, "status: {initContainerStatuses: [{"+text+"}]}") }
	answered := Answer{Message: "found", Time: time.Date(2026, 1, 2, 0, 0, 9, 0, time.UTC)}
	noPod := Answer{Silence: "the DaemonSet has no pod on the node", Expected: true}
	for name, c := range map[string]struct {
		node string
		pods []string
		want Answer
	}{
		"an answer":           {pods: []string{on(currentPod, podDone)}, want: answered},
		"beside a failed pod": {pods: []string{on(currentPod, podDone), on(currentPod, "status: {phase: Failed}")}, want: answered},
		"no pod":              {want: noPod},
		"an earlier run":      {pods: []string{on(strings.Replace(currentPod, "01-02", "01-01", 1), podDone)}, want: noPod},
		"an earlier template": {pods: []string{on(strings.Replace(currentPod, `"2"`, `"1"`, 1), podDone)}, want: noPod},
		"a pod that is going": {pods: []string{on(strings.Replace(currentPod, "name: p", `deletionTimestamp: "2026-01-03T00:00:00Z"`, 1), podDone)}, want: noPod},
		"a dead node":         {node: "{metadata: {name: n1}}", pods: []string{on(currentPod, "status: {}")}, want: Answer{Silence: "the Node is not Ready"}},
		"dead since":          {node: "{metadata: {name: n1}}", pods: []string{on(currentPod, podDone)}, want: answered},
		"a full node": {
			pods: []string{"{" + currentPod + `, spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{values: [n1]}]}]}}}},
				status: {conditions: [{type: PodScheduled, status: "False", message: Too many pods}]}}`},
			want: Answer{Silence: "the pod cannot be scheduled", Detail: "Too many pods", Expected: true},
		},
		"evicted": {
			pods: []string{on(currentPod, "status: {phase: Failed, reason: Evicted, message: disk}")},
			want: Answer{Silence: "the pod has failed (Evicted)", Detail: "disk", Expected: true},
		},
		"no image": {
			pods: []string{state("state: {waiting: {reason: ImagePullBackOff, message: denied}}")},
			want: Answer{Silence: "the image cannot be pulled", Detail: "denied", Expected: true},
		},
		"no container": {
			pods: []string{state("state: {waiting: {reason: CreateContainerError, message: bad}}")},
			want: Answer{Silence: "the check cannot start (CreateContainerError)", Detail: "bad", Expected: true},
		},
		"no volume": {
			pods: []string{state("state: {waiting: {reason: PodInitializing}}")},
			want: Answer{Silence: "the pod has not started", Detail: "see the Events of pod p", Expected: true},
		},
		"running": {pods: []string{state("state: {running: {}}")}, want: Answer{Silence: "the check still runs", Expected: true}},
		"a crash loop": {
			pods: []string{state("state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 2, reason: Error, message: bad usage}}")},
			want: Answer{Silence: "the check ended with status 2 (Error)", Detail: "bad usage"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.node == "" {
				c.node = readyNode("n1")
			}
			api, _ := fleetServer(t, []string{c.node, "{metadata: {name: w1, labels: {kubernetes.io/os: windows}}}"}, c.pods)
			got, err := api.Answers(t.Context(), "kube-system", CheckDaemonSet)
			must(t, err)
			c.want.Node = "n1"
			check(t, []Answer{c.want}, got)
		})
	}
}

func TestAnswersOfFiveThousandNodesTakeFewRequests(t *testing.T) {
	var nodes, pods []string
	for i := range 5000 {
		nodes = append(nodes, readyNode(fmt.Sprint("n", i)))
		pods = append(pods, fmt.Sprintf("{%s, spec: {nodeName: n%d}, %s}", currentPod, i, podDone))
	}
	api, requests := fleetServer(t, nodes, pods)
	answers, err := api.Answers(t.Context(), "kube-system", CheckDaemonSet)
	must(t, err)
	answered := 0
	for _, answer := range answers {
		if answer.Message == "found" {
			answered++
		}
	}
	check(t, 5000, answered)
	check(t, 21, requests.Load())
}

func TestAnswersNameWhatIsMissing(t *testing.T) {
	api, _ := fleetServer(t, nil, nil)
	for namespace, want := range map[string]string{"other": "apply deploy/check.yaml", "secret": "you need permission"} {
		if _, err := api.Answers(t.Context(), namespace, CheckDaemonSet); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", namespace, err, want)
		}
	}
}
