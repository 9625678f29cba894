//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

// ourPods selects the pods of the chart and of deploy/base, and those of kubeadm after our patch.
const ourPods = "app.kubernetes.io/name=ipvs-proxy"

// helm runs a command line, whose arguments hold no spaces, on a release in kube-system.
func (l *lab) helm(t *testing.T, line string) {
	t.Helper()
	began := time.Now()
	out, err := l.try("helm", append(strings.Fields(line), "--namespace=kube-system")...)
	must(t, err)
	t.Logf("helm %s (%.0fs)\n%s", line, time.Since(began).Seconds(), out)
}

// installChart installs it beside kube-proxy, which it must wait for, and then deletes kube-proxy.
func (l *lab) installChart(t *testing.T) {
	l.helm(t, fmt.Sprintf("install ipvs-proxy %s/chart --set apiServer.host=%s,apiServer.port=%d,minReadySeconds=1",
		deploy, controlplane.APIServer.Addr(), controlplane.APIServer.Port()))
	eventually(t, func() error {
		pod, err := l.podOn(firstNode, ourPods)
		if err != nil {
			return err
		}
		log, err := l.try("kubectl", "-n", "kube-system", "logs", pod.Name)
		if err == nil && !strings.Contains(log, "kube-proxy runs on this node") {
			err = errors.New("the proxy does not wait for kube-proxy:\n" + log)
		}
		return err
	})
	if l.hasOurRules(t) {
		t.Error("the proxy has written rules beside kube-proxy")
	}
	l.kubectl(t, "-n kube-system delete daemonset/kube-proxy --cascade=foreground")
	l.awaitPod(t, firstNode, ourPods, proxyImage)
}

// upgradeChart changes the configuration alone, which must arrive with a new pod.
func (l *lab) upgradeChart(t *testing.T) {
	old := l.awaitPod(t, firstNode, ourPods, proxyImage)
	l.helm(t, "upgrade ipvs-proxy "+deploy+"/chart --reuse-values --set config.ipvs.scheduler=wrr,dashboard.enabled=true --wait")
	l.kubectl(t, "-n kube-system rollout status daemonset/ipvs-proxy")
	if l.awaitPod(t, firstNode, ourPods, proxyImage).UID == old.UID {
		t.Error("the pod has not been replaced")
	}
	if servers := l.onNode(t, "ipvsadm", "-Sn"); !strings.Contains(servers, "-A -t 10.96.0.80:80 -s wrr") {
		t.Errorf("web does not have the new scheduler:\n%s", servers)
	}
	l.kubectl(t, "-n kube-system get configmap/ipvs-proxy-dashboard")
	l.putsBackASysctl(t)
}

// putsBackASysctl wants that of the unprivileged container, long after the init container has ended.
func (l *lab) putsBackASysctl(t *testing.T) {
	const sysctl = "/proc/sys/net/ipv4/vs/expire_quiescent_template"
	l.onNode(t, "sh", "-c", "echo 0 >"+sysctl)
	eventually(t, func() error {
		_, err := l.tryOnNode("grep", "-x", "1", sysctl)
		return err
	})
}

// uninstallChart wants nothing of the release to be left in the API.
func (l *lab) uninstallChart(t *testing.T) {
	l.helm(t, "uninstall ipvs-proxy --wait")
	eventually(t, func() error {
		left, err := l.try("kubectl", "get", "pods,daemonsets,configmaps,serviceaccounts,clusterrolebindings", "-A", "-o=name", "-l", ourPods)
		if err == nil && left != "" {
			err = errors.New("helm has left " + left)
		}
		return err
	})
}
