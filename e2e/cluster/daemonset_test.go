//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

const (
	firstNode, secondNode = "guest", "second"
	// kubeProxyImage is the name that kubeadm gives it.
	kubeProxyImage = "registry.k8s.io/kube-proxy:v1.34.3"
	wrongConfigMap = "wrong-kubeconfig"
	kubeadmPods    = "k8s-app=kube-proxy"
)

// installKubeProxy has kubeadm install kube-proxy from the example in deploy, with this value of mode.
// Like "kubeadm upgrade", it overwrites a DaemonSet that is there.
func (l *lab) installKubeProxy(t *testing.T, mode string) {
	example, err := os.ReadFile(deploy + "/kubeadm.yaml")
	must(t, err)
	example = regexp.MustCompile(`(?m)^mode:.*$`).ReplaceAll(example, []byte("mode: "+mode))
	node, err := os.ReadFile("testdata/kubeadm-node.yaml")
	must(t, err)
	must(t, os.WriteFile(l.path("kubeadm.yaml"), slices.Concat(example, []byte("---\n"), node), 0o644))
	_, err = l.try("kubeadm", "init", "phase", "addon", "kube-proxy",
		"--config", l.path("kubeadm.yaml"), "--kubeconfig", l.path(controlplane.AdminKubeconfig))
	must(t, err)
}

// awaitPod waits until a node's pod of a DaemonSet is Ready and runs the image.
func (l *lab) awaitPod(t *testing.T, node, selector, image string) (pod corev1.Pod) {
	t.Helper()
	eventually(t, func() (err error) {
		if pod, err = l.podOn(node, selector); err == nil && (!isReady(pod) || pod.Spec.Containers[0].Image != image) {
			err = fmt.Errorf("%s on %s runs %s, and Ready is %t; want %s", pod.Name, node, pod.Spec.Containers[0].Image, isReady(pod), image)
		}
		return err
	})
	return pod
}

func (l *lab) podOn(node, selector string) (corev1.Pod, error) {
	out, err := l.try("kubectl", "-n", "kube-system", "get", "pods", "-o=json", "-l", selector, "--field-selector", "spec.nodeName="+node)
	if err != nil {
		return corev1.Pod{}, err
	}
	var pods corev1.PodList
	if err := json.Unmarshal([]byte(out), &pods); err != nil {
		return corev1.Pod{}, err
	}
	if len(pods.Items) != 1 || pods.Items[0].DeletionTimestamp != nil {
		return corev1.Pod{}, fmt.Errorf("%s has %d pods with %s, want one that stays", node, len(pods.Items), selector)
	}
	return pods.Items[0], nil
}

func isReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// keepsItsPod wants a node's proxy to be still the one that it was.
func (l *lab) keepsItsPod(t *testing.T, was corev1.Pod) {
	t.Helper()
	now, err := l.podOn(was.Spec.NodeName, kubeadmPods)
	must(t, err)
	if now.UID != was.UID {
		t.Fatalf("on %s, %s has been replaced by %s", was.Spec.NodeName, was.Name, now.Name)
	}
}

func (l *lab) template(t *testing.T) string {
	return l.kubectl(t, "-n kube-system get daemonset/kube-proxy -o jsonpath={.spec.template}")
}

// rollsBack runs the page's roll-back, and wants kube-proxy on both nodes as it was in this template.
func (l *lab) rollsBack(t *testing.T, page migration, template string) {
	t.Helper()
	l.paste(t, page.rollBack)
	if got := l.template(t); got != template {
		t.Fatalf("the template is\n%s\nwant\n%s", got, template)
	}
	for _, node := range []string{firstNode, secondNode} {
		if pod, err := l.podOn(node, kubeadmPods); err != nil || !isReady(pod) || pod.Spec.Containers[0].Image != kubeProxyImage {
			t.Fatalf("kube-proxy is not back on %s: %v\n%+v", node, err, pod)
		}
	}
}

// configKey returns a file of one of kube-system's ConfigMaps, named without ".conf".
func (l *lab) configKey(t *testing.T, configMap, key string) string {
	return l.kubectl(t, fmt.Sprintf(`-n kube-system get configmap/%s -o jsonpath={.data.%s\.conf}`, configMap, key))
}

func (l *lab) setConfig(t *testing.T, text string) {
	_, err := l.try("kubectl", "-n", "kube-system", "patch", "configmap/kube-proxy", "-p", fmt.Sprintf(`{"data":{"config.conf":%q}}`, text))
	must(t, err)
}

// rollOutWrongKubeconfig starts a roll-out whose pods look for the API server on
// a closed port. It replaces the first node's pod itself: the controller would pick a node at random.
func (l *lab) rollOutWrongKubeconfig(t *testing.T, page migration) {
	kubeconfig := strings.Replace(l.configKey(t, "kube-proxy", "kubeconfig"), fmt.Sprint(":", controlplane.APIServer.Port()), ":6444", 1)
	_, err := l.try("kubectl", "-n", "kube-system", "create", "configmap", wrongConfigMap,
		"--from-literal=config.conf="+l.configKey(t, "kube-proxy", "config"), "--from-literal=kubeconfig.conf="+kubeconfig)
	must(t, err)
	l.paste(t, page.changeTemplate)
	l.kubectl(t, `-n kube-system patch daemonset/kube-proxy -p `+
		`{"spec":{"template":{"spec":{"volumes":[{"name":"kube-proxy","configMap":{"name":"`+wrongConfigMap+`"}}]}}}}`)
	l.paste(t, page.replacePod)
	l.kubectl(t, `-n kube-system patch daemonset/kube-proxy -p {"spec":{"updateStrategy":{"type":"RollingUpdate"}}}`)
}

// staysHalted watches the roll-out for a time, in which it must not reach the second node's pod.
func (l *lab) staysHalted(t *testing.T, second corev1.Pod, duration string) {
	t.Helper()
	_, err := l.try("kubectl", "-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout="+duration)
	if err == nil || !strings.Contains(err.Error(), "1 out of 2 new pods have been updated") {
		t.Fatalf("the roll-out has not halted at the first node: %v", err)
	}
	l.keepsItsPod(t, second)
}
