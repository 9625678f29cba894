//go:build cluster

package cluster

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

var imageArchive = flag.String("image", "", "the absolute path of the OCI archive that make image wrote")

const (
	proxyImage = "localhost/ipvs-proxy:dev"
	deploy     = root + "/deploy"
)

// TestCluster follows a real node, beside a stand-in, through an operator's
// steps. The same clients run through all of them, so each step needs those before it.
func TestCluster(t *testing.T) {
	t.Parallel()
	page := readMigration(t)
	l := startLab(t)
	l.installKubeProxy(t, "ipvs")
	l.addStandIn(t, secondNode)
	clients := l.joinNodeUnderLoad(t)
	original := l.template(t)
	rollBack := func(t *testing.T, version string) {
		t.Helper()
		if !l.hasOurRules(t) {
			t.Fatal("the proxy has no rules to remove")
		}
		l.rollsBack(t, page, original)
		if l.hasOurRules(t) {
			t.Error("rules of the proxy's are left")
		}
		l.followsChanges(t)
		clients.flows(t, version)
	}

	t.Run("check beside kube-proxy", func(t *testing.T) {
		must(t, gobuild.Program(t.Context(), gobuild.Module+"/cmd/ipvs-proxy", l.path("ipvs-proxy")))
		t.Log(l.onNode(t, "sh", "-ec", "cd "+l.dir+"\n"+page.check))
	})

	t.Run("check on every node", l.checksEveryNode)

	step(t, "one node, as kOps starts it, and back", func(t *testing.T) {
		second := l.awaitPod(t, secondNode, kubeadmPods, kubeProxyImage)
		l.paste(t, page.changeTemplate)
		l.kubectl(t, "-n kube-system patch daemonset/kube-proxy --patch-file testdata/kops-patch.yaml")
		l.paste(t, page.replacePod)
		pod := l.awaitPod(t, firstNode, kubeadmPods, pageImage)
		l.followsChanges(t)
		for _, log := range []string{l.onNode(t, "cat", "/run/kube-proxy.log"), l.kubectl(t, "-n kube-system logs "+pod.Name)} {
			if !strings.Contains(log, "In step with the cluster") {
				t.Errorf("the file and the pod must both have the log; one has:\n%s", log)
			}
		}
		rollBack(t, "v1")
		l.keepsItsPod(t, second)
	})

	var pod corev1.Pod
	step(t, "the whole cluster", func(t *testing.T) {
		l.paste(t, page.changeTemplate, page.replacePod, page.wholeCluster)
		pod = l.awaitPod(t, firstNode, kubeadmPods, pageImage)
		l.awaitPod(t, secondNode, kubeadmPods, pageImage)
		l.updateWeb(t, "v2")
		clients.flows(t, "v2")
	})

	t.Run("the check before a roll-back", func(t *testing.T) {
		l.buildPlugin(t)
		l.paste(t, page.checkAnnotations)
	})
	t.Run("check and dump in kubeadm's pod", func(t *testing.T) { l.reportsWithoutFlags(t, pod) })

	t.Run("a bad edit of the ConfigMap", func(t *testing.T) {
		good := l.configKey(t, "kube-proxy", "config")
		l.setConfig(t, strings.Replace(good, "mode: ipvs", "mode: [ipvs", 1))
		defer l.setConfig(t, good)
		// A change of the pod has the kubelet look at its volumes now, and not within a minute.
		l.kubectl(t, "-n kube-system annotate pod/"+pod.Name+" edited=true")
		l.awaitEvent(t, "reason=ProxyConfigurationRefused", "the proxy keeps the old configuration")
		l.followsChanges(t)
		l.ranUndisturbed(t, kubeadmPods)
		clients.flows(t, "v2")
	})

	step(t, "a wrong kubeconfig halts the roll-out", func(t *testing.T) {
		second := l.awaitPod(t, secondNode, kubeadmPods, pageImage)
		l.rollOutWrongKubeconfig(t, page)
		eventually(t, func() (err error) { pod, err = l.podOn(firstNode, kubeadmPods); return err })
		l.awaitEvent(t, "reason=Unhealthy,involvedObject.name="+pod.Name, "statuscode: 503")
		l.staysHalted(t, second, "20s") // longer than a probe's period and minReadySeconds
		clients.flows(t, "v2")
	})

	step(t, "back from the halted roll-out", func(t *testing.T) { rollBack(t, "v2") })

	step(t, "helm install", func(t *testing.T) {
		l.installChart(t)
		l.canBeScraped(t)
		l.followsChanges(t)
		clients.flows(t, "v2")
	})

	step(t, "helm upgrade", func(t *testing.T) {
		l.upgradeChart(t)
		l.followsChanges(t)
		clients.flows(t, "v2")
		l.ranUndisturbed(t, ourPods)
	})

	// The kernel goes on forwarding with no proxy.
	step(t, "helm uninstall", func(t *testing.T) {
		l.uninstallChart(t)
		clients.flows(t, "v2")
	})

	step(t, "the kustomize base", func(t *testing.T) {
		// The earlier proxies have set this.
		const sysctl = "/proc/sys/net/ipv4/vs/expire_quiescent_template"
		l.onNode(t, "sh", "-c", "echo 0 >"+sysctl)
		l.kubectl(t, fmt.Sprintf("-n kube-system create configmap ipvs-proxy-api-server --from-literal=host=%s --from-literal=port=%d",
			controlplane.APIServer.Addr(), controlplane.APIServer.Port()))
		l.kubectl(t, "apply -k "+deploy+"/base")
		pod = l.awaitPod(t, firstNode, ourPods, proxyImage)
		if got := strings.TrimSpace(l.onNode(t, "cat", sysctl)); got != "1" {
			t.Errorf("%s is %s after the init container, want 1", sysctl, got)
		}
		l.canBeScraped(t)
		l.followsChanges(t)
		clients.flows(t, "v2")
		l.ranUndisturbed(t, ourPods)
	})

	t.Run("check and dump in the base's pod", func(t *testing.T) {
		if l.onNode(t, "find", "/var/lib/kubelet/pods/"+string(pod.UID)+"/volumes", "-type", "s") == "" {
			t.Error("the proxy has no socket for the dump")
		}
		l.reportsWithoutFlags(t, pod)
	})
}

// joinNodeUnderLoad joins the real node, and starts the servers and the clients.
// It returns once the clients get answers through kube-proxy, which must be installed.
func (l *lab) joinNodeUnderLoad(t *testing.T) load {
	t.Helper()
	l.joinNode(t, l.buildKubeProxy(t), *imageArchive)
	l.kubectl(t, "apply -f testdata/servers.yaml")
	l.awaitPod(t, firstNode, kubeadmPods, kubeProxyImage)
	l.kubectl(t, "rollout status deployment/web")
	clients := l.startLoad(t)
	clients.flows(t, "v1")
	return clients
}

// step is a subtest that those after it depend on.
func step(t *testing.T, name string, run func(t *testing.T)) {
	if !t.Run(name, run) {
		t.FailNow()
	}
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

// followsChanges wants a new Service to be served. The clients would not miss a proxy that only stands still.
func (l *lab) followsChanges(t *testing.T) {
	t.Helper()
	l.services++
	address := fmt.Sprint("10.96.0.", 100+l.services)
	l.kubectl(t, fmt.Sprintf("expose pod/steady --name=new-%d --port=80 --target-port=8080 --cluster-ip=%s", l.services, address))
	eventually(t, func() error {
		name, err := l.askFromNode(address + ":80")
		if err == nil && name != "steady" {
			err = fmt.Errorf("%q has answered at %s, want steady", name, address)
		}
		return err
	})
}

// askFromNode returns the answer of the workload at an IPv4 address and port.
func (l *lab) askFromNode(address string) (string, error) {
	socket := "/dev/tcp/" + strings.Replace(address, ":", "/", 1)
	answer, err := l.tryOnNode("timeout", "5", "bash", "-ec", "exec 3<>"+socket+"; echo >&3; read -r name <&3; echo $name")
	return strings.TrimSpace(answer), err
}

func (l *lab) hasOurRules(t *testing.T) bool {
	return strings.Contains(strings.ToLower(l.onNode(t, "nft", "list", "chains")), "ipvs-proxy")
}

func (l *lab) awaitEvent(t *testing.T, selector, text string) {
	t.Helper()
	eventually(t, func() error {
		events, err := l.try("kubectl", "get", "events", "-A", "--field-selector", selector)
		if err == nil && !strings.Contains(events, text) {
			return errors.New("no Event with " + selector + " says " + text + ":\n" + events)
		}
		t.Log(events)
		return err
	})
}

func (l *lab) reportsWithoutFlags(t *testing.T, pod corev1.Pod) {
	t.Helper()
	command := "-n kube-system exec " + pod.Name + " -- ipvs-proxy "
	t.Log(l.kubectl(t, command+"check"))
	if table := l.kubectl(t, command+"ipvsctl-dump"); !strings.Contains(table, "default/web") || !strings.Contains(table, " web-") {
		t.Errorf("the Service and its pods are not named in:\n%s", table)
	}
	t.Log(l.kubectl(t, command+"ipvsctl-dump --diff"))
}

// ranUndisturbed checks that the proxy on the real node is Ready and was never restarted.
func (l *lab) ranUndisturbed(t *testing.T, selector string) {
	t.Helper()
	pod, err := l.podOn(firstNode, selector)
	must(t, err)
	t.Log(l.kubectl(t, "-n kube-system logs --all-containers --tail=50 "+pod.Name))
	if status := pod.Status.ContainerStatuses[0]; !status.Ready || status.RestartCount > 0 {
		t.Errorf("%s has been restarted %d times, and Ready is %t", pod.Name, status.RestartCount, status.Ready)
	}
}
