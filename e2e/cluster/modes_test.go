//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// otherMode is a mode of kube-proxy besides IPVS.
type otherMode struct {
	name string
	// setting is the value of mode in kubeadm's ConfigMap.
	setting string
	// serviceChain matches a chain of the Service web, as nft lists it.
	serviceChain string
	// servesLocalhost says that NodePorts answer on 127.0.0.1.
	servesLocalhost bool
	// emptiesIPVS says that kube-proxy deletes the virtual servers as it starts, before it has rules of its own.
	emptiesIPVS bool
}

var otherModes = []otherMode{
	{name: "iptables", setting: `""`, serviceChain: `chain KUBE-SVC-`, servesLocalhost: true},
	{name: "nftables", setting: "nftables", serviceChain: `chain service-\w+-default/web/`, emptiesIPVS: true},
}

// TestFromAnotherModeAndBack gives each mode a cluster of its own. Only the DaemonSet changes
// on the way to ipvs-proxy. The way back is the step of "kubeadm upgrade", with no hand-back.
func TestFromAnotherModeAndBack(t *testing.T) {
	for _, mode := range otherModes {
		t.Run(mode.name, func(t *testing.T) { thereAndBack(t, mode) })
	}
}

func thereAndBack(t *testing.T, mode otherMode) {
	page := readMigration(t)
	l := startLab(t)
	l.installKubeProxy(t, mode.setting)
	clients := l.joinNodeUnderLoad(t)
	l.awaitKubeProxyRules(t, mode, true)
	l.wantLocalhostNodePort(t, mode.servesLocalhost)
	const configMapVersion = "-n kube-system get configmap/kube-proxy -o jsonpath={.metadata.resourceVersion}"
	configMap := l.kubectl(t, configMapVersion)

	t.Run("check services", func(t *testing.T) {
		must(t, gobuild.Program(t.Context(), gobuild.Module+"/cmd/ipvs-proxy", l.path("ipvs-proxy")))
		out, err := l.try("bash", "-c", l.path("ipvs-proxy")+" check services")
		must(t, err)
		t.Log("\n" + out)
		if !regexp.MustCompile(`(?s)ok +config +ConfigMap kube-system/kube-proxy.*0 of \d+ .*kube-proxy's ` + mode.name + ` mode`).MatchString(out) {
			t.Error("the check has not compared with the ConfigMap's mode")
		}
	})

	step(t, "to ipvs-proxy", func(t *testing.T) {
		l.paste(t, page.changeTemplate, page.wholeCluster)
		l.awaitPod(t, firstNode, kubeadmPods, pageImage)
		l.awaitKubeProxyRules(t, mode, false)
		l.selectForWeb(t, "steady")
		clients.flows(t, "steady")
		l.wantLocalhostNodePort(t, mode.servesLocalhost)
		l.ranUndisturbed(t, kubeadmPods)
		if now := l.kubectl(t, configMapVersion); now != configMap {
			t.Errorf("the ConfigMap went from version %s to %s", configMap, now)
		}
	})

	step(t, "kubeadm puts kube-proxy back", func(t *testing.T) {
		l.installKubeProxy(t, mode.setting)
		l.awaitPod(t, firstNode, kubeadmPods, kubeProxyImage)
		l.awaitKubeProxyRules(t, mode, true)
		l.followsChanges(t)
		if mode.emptiesIPVS {
			clients.forgiveFailures(t)
		}
		l.selectForWeb(t, "web")
		clients.flows(t, "v1")
		l.wantLocalhostNodePort(t, mode.servesLocalhost)
		l.ranUndisturbed(t, kubeadmPods)
	})
}

// selectForWeb gives the Service web the pods of another app. Only a proxy whose rules are in effect can follow that.
func (l *lab) selectForWeb(t *testing.T, app string) {
	t.Helper()
	l.kubectl(t, "set selector service/web app="+app)
}

// awaitKubeProxyRules waits until the node has kube-proxy's chains for Services, or has none.
func (l *lab) awaitKubeProxyRules(t *testing.T, mode otherMode, want bool) {
	t.Helper()
	eventually(t, func() error {
		chains, err := l.tryOnNode("nft", "list", "chains")
		if found := regexp.MustCompile(mode.serviceChain).MatchString(chains); err == nil && found != want {
			err = fmt.Errorf("a match of %q is %t, want %t, in:\n%s", mode.serviceChain, found, want, chains)
		}
		return err
	})
}

func (l *lab) wantLocalhostNodePort(t *testing.T, served bool) {
	t.Helper()
	answer, err := l.askFromNode("127.0.0.1:30081")
	if err == nil && answer != "steady" {
		err = errors.New("the answer is " + answer)
	}
	if (err == nil) != served {
		t.Errorf("the NodePort on localhost gives the error %v; want it served: %t", err, served)
	}
}
