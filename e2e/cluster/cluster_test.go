//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

var imageArchive = flag.String("image", "", "the absolute path of the OCI archive that make image wrote")

const (
	proxyImage = "localhost/ipvs-proxy:dev"
	deploy     = "../../deploy"
)

// TestCluster follows one node through an operator's steps. The same clients
// run through all of them, so each step needs those before it.
func TestCluster(t *testing.T) {
	if *imageArchive == "" {
		t.Fatal(`-image is missing; run "make test-cluster"`)
	}
	l := startLab(t)
	l.addKubeadmDaemonSet(t)
	// Before the node joins, since it could not pull kube-proxy's image.
	l.kubectl(t, "-n kube-system set image daemonset/kube-proxy kube-proxy="+proxyImage)
	l.joinNode(t, *imageArchive)
	l.kubectl(t, "apply -f testdata/servers.yaml")
	l.awaitDaemonSet(t, "kube-proxy")
	l.kubectl(t, "rollout status deployment/web")
	clients := l.startLoad(t)
	clients.flows(t, "v1")

	step := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	step("kubeadm's DaemonSet", func(t *testing.T) {
		l.updateWeb(t, "v2")
		clients.flows(t, "v2")
		l.ranUndisturbed(t, "k8s-app=kube-proxy")
	})

	t.Run("check and dump in kubeadm's pod", func(t *testing.T) {
		t.Log(l.kubectl(t, "-n kube-system exec daemonset/kube-proxy -- ipvs-proxy check --config=/var/lib/kube-proxy/config.conf"))
		l.dumpsWithoutFlags(t, "kube-proxy")
	})

	step("the kustomize base", func(t *testing.T) {
		l.kubectl(t, "-n kube-system delete daemonset/kube-proxy --cascade=foreground")
		// The privileged proxy has set this. Now only the init container can.
		const sysctl = "/proc/sys/net/ipv4/vs/expire_quiescent_template"
		l.onNode(t, "sh", "-c", "echo 0 >"+sysctl)
		l.kubectl(t, fmt.Sprintf("-n kube-system create configmap ipvs-proxy-api-server --from-literal=host=%s --from-literal=port=%d",
			controlplane.APIServer.Addr(), controlplane.APIServer.Port()))
		l.kubectl(t, "apply -k "+deploy+"/base")
		l.awaitDaemonSet(t, "ipvs-proxy")
		if got := strings.TrimSpace(l.onNode(t, "cat", sysctl)); got != "1" {
			t.Errorf("%s is %s after the init container, want 1", sysctl, got)
		}
		l.updateWeb(t, "v3")
		clients.flows(t, "v3")
		l.ranUndisturbed(t, "app.kubernetes.io/name=ipvs-proxy")
	})

	t.Run("check and dump in the base's pod", func(t *testing.T) {
		t.Log(l.kubectl(t, "-n kube-system exec daemonset/ipvs-proxy -- ipvs-proxy check --config=/etc/ipvs-proxy/config.yaml"))
		l.dumpsWithoutFlags(t, "ipvs-proxy")
	})

	step("hand back to kube-proxy", func(t *testing.T) {
		if tables := l.onNode(t, "nft", "list", "tables"); !strings.Contains(tables, "ipvs-proxy") {
			t.Fatalf("the proxy has no table to remove:\n%s", tables)
		}
		l.kubectl(t, "apply -f "+deploy+"/hand-back.yaml")
		l.kubectl(t, "-n kube-system delete daemonset/ipvs-proxy --cascade=foreground")
		l.startOnNode(t, l.programs["kube-proxy"], "--proxy-mode=ipvs", "--kubeconfig", l.path(controlplane.ProxyKubeconfig))
		l.awaitDaemonSet(t, "ipvs-proxy-hand-back")
		if tables := l.onNode(t, "nft", "list", "tables"); strings.Contains(tables, "ipvs-proxy") {
			t.Errorf("a table of the proxy is left:\n%s", tables)
		}
		clients.flows(t, "v3")
	})
}

// addKubeadmDaemonSet has kubeadm install kube-proxy from the example in deploy.
func (l *lab) addKubeadmDaemonSet(t *testing.T) {
	example, err := os.ReadFile(deploy + "/kubeadm.yaml")
	must(t, err)
	node, err := os.ReadFile("testdata/kubeadm-node.yaml")
	must(t, err)
	must(t, os.WriteFile(l.path("kubeadm.yaml"), slices.Concat(example, []byte("---\n"), node), 0o644))
	_, err = l.try("kubeadm", "init", "phase", "addon", "kube-proxy",
		"--config", l.path("kubeadm.yaml"), "--kubeconfig", l.path(controlplane.AdminKubeconfig))
	must(t, err)
}

// awaitDaemonSet waits for the node's pod. "rollout status" would be content with no pod at all.
func (l *lab) awaitDaemonSet(t *testing.T, name string) {
	t.Helper()
	l.kubectl(t, "-n kube-system wait --for=jsonpath={.status.numberReady}=1 --timeout=-1s daemonset/"+name)
}

// updateWeb replaces web's pods one by one, and waits until the old ones are gone.
func (l *lab) updateWeb(t *testing.T, version string) {
	t.Helper()
	l.kubectl(t, fmt.Sprintf(`patch deployment/web -p {"spec":{"template":{"metadata":{"labels":{"version":%q}}}}}`, version))
	l.kubectl(t, "rollout status deployment/web")
	eventually(t, func() error {
		old, err := l.try("kubectl", "get", "pods", "-o=name", "-l", "app=web,version!="+version)
		if err == nil && old != "" {
			err = fmt.Errorf("old pods are left: %s", old)
		}
		return err
	})
}

func (l *lab) dumpsWithoutFlags(t *testing.T, daemonSet string) {
	t.Helper()
	dump := "-n kube-system exec daemonset/" + daemonSet + " -- ipvs-proxy ipvsctl-dump"
	if table := l.kubectl(t, dump); !strings.Contains(table, "default/web") || !strings.Contains(table, " web-") {
		t.Errorf("the Service and its pods are not named in:\n%s", table)
	}
	t.Log(l.kubectl(t, dump+" --diff"))
}

// ranUndisturbed checks that the proxy's pod runs our image and was never restarted.
func (l *lab) ranUndisturbed(t *testing.T, selector string) {
	t.Helper()
	t.Log(l.kubectl(t, "-n kube-system logs --all-containers --tail=50 -l "+selector))
	got := l.kubectl(t, "-n kube-system get pods -l "+selector+" -o jsonpath={.items[*].status.containerStatuses[*]['image','restartCount']}")
	if want := proxyImage + " 0"; got != want {
		t.Errorf("image and restarts are %q, want %q", got, want)
	}
}
