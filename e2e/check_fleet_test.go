//go:build e2e

package e2e

import (
	"encoding/json"
	"flag"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const asProxy = "--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf"

func adminKubeconfig() string {
	return filepath.Join(flag.Lookup("lab-dir").Value.String(), controlplane.AdminKubeconfig)
}

func TestCheckListsTheServicesThatWillDiffer(t *testing.T) {
	s := rig.BeginBare(t)
	local := s.Service("local").WithEndpoints(rig.Ready(s.FarA)).With(policyInternalLocal)
	s.Apply(local, balancerOf(s, "ordinary", s.FarA))
	// No Service but this one has a node's address, or a port that a program of the node has.
	s.Apply(s.Service("squatter").With(onAddressesOf(s.Node2)).WithPort("daemon", corev1.ProtocolTCP, rig.BackendPort, rig.BackendPort))
	listed := []string{
		`warn +Service +default/local: internalTrafficPolicy is Local: .*\(now 1 of 2\)`,
		`warn +Service +default/squatter: external IP ` + s.Node2.Addrs.V4.String() + ` is node node2's address`,
		`warn +Services +2 of \d+ will behave differently`,
	}

	wantExit(t, s.Exec(s.Node2, rig.OnlyArguments("check", "services", "--proxy-mode=ipvs", asProxy)), 0, listed...)
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check"), rig.Unprivileged(), rig.Flags("--hostname-override=laptop")), 1, append(listed, `FAIL +privileges`)...)
	wantExit(t, s.Exec(s.Node2, rig.Subcommand("check")), 0, append(listed, `default/squatter: TCP .* a program of this node listens there`)...)
}

// The lab has no controllers or kubelets, so this plays their part. The cluster test has real ones.
func TestCheckGathersTheNodesAnswers(t *testing.T) {
	s := rig.BeginBare(t)
	gather := func(kubeconfig string) rig.Exit {
		return s.Exec(s.Node2, rig.OnlyArguments("check", "nodes", kubeconfig))
	}
	asAdmin := "--kubeconfig=" + adminKubeconfig()
	wantExit(t, gather(asAdmin), 1, `apply deploy/check.yaml first`)
	wantExit(t, gather(asProxy), 1, `forbidden.*you need permission`)

	var daemonSet appsv1.DaemonSet
	if err := yaml.UnmarshalStrict([]byte(readText(t, "../deploy/check.yaml")), &daemonSet); err != nil {
		t.Fatal(err)
	}
	s.ApplyObjects(&daemonSet, &corev1.ServiceAccount{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
		ObjectMeta: metav1.ObjectMeta{Namespace: daemonSet.Namespace, Name: daemonSet.Spec.Template.Spec.ServiceAccountName},
	})
	answer := func(node *rig.Node, flags ...string) {
		file := filepath.Join(t.TempDir(), "termination-log")
		args := append([]string{"check", "answer", file, asProxy, "--proxy-mode=ipvs", "--hostname-override=" + node.Name}, flags...)
		wantExit(t, s.Exec(s.Node2, rig.OnlyArguments(args...)), 0) // one kernel, so that the nodes are equal
		finishCheckPod(t, s, &daemonSet, node.Name, readText(t, file))
	}

	answer(s.Node1)
	wantExit(t, gather(asAdmin), 1, `(?m)^silent +1  node2\n +the Node is not Ready`, `1 ready, 0 failed, 1 silent`)
	answer(s.Node2)
	exit := gather(asAdmin)
	t.Log("\n" + exit.Output)
	wantExit(t, exit, 0, `(?m)^(ok|warn) +2  node1, node2$`, `ok +pods .*podCIDR <range>`)
	answer(s.Node2, "--ipvs-scheduler=nosuch")
	wantExit(t, gather(asAdmin), 1, `(?m)^FAIL +1  node2\n +FAIL +config .*"nosuch"`, `1 ready, 1 failed, 0 silent`)
}

// finishCheckPod gives a node the DaemonSet's pod, whose check has ended with this message.
func finishCheckPod(t *testing.T, s *rig.Scenario, daemonSet *appsv1.DaemonSet, node, message string) {
	t.Helper()
	template := daemonSet.Spec.Template.DeepCopy()
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace = daemonSet.Namespace
	pod.Name = "check-" + node
	pod.Labels["pod-template-generation"] = "1"
	pod.Spec.NodeName = node
	pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
	s.Delete(pod)
	s.ApplyObjects(pod)

	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	config, err := clientcmd.BuildConfigFromFlags("", adminKubeconfig())
	must(err)
	client, err := rest.HTTPClientFor(config)
	must(err)
	status, err := json.Marshal(corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{
		Name:  pod.Spec.InitContainers[0].Name,
		State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message, FinishedAt: metav1.Now()}},
	}}})
	must(err)
	url := config.Host + "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name + "/status"
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPatch, url, strings.NewReader(`{"status":`+string(status)+`}`))
	must(err)
	request.Header.Set("Content-Type", "application/merge-patch+json")
	response, err := client.Do(request)
	must(err)
	must(response.Body.Close())
	if response.StatusCode != http.StatusOK {
		t.Fatalf("set the status of %s: %s", pod.Name, response.Status)
	}
}
