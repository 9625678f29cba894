//go:build cluster

package cluster

import (
	"regexp"
	"strings"
	"testing"
)

// TestRollBackFromEveryPoint needs no guest: both nodes are stand-ins. It shows
// what the page's commands make the real controllers do, and nothing of a proxy.
func TestRollBackFromEveryPoint(t *testing.T) {
	t.Parallel()
	page := readMigration(t)
	l := startControlPlane(t)
	l.startControllers(t)
	l.installKubeProxy(t, "ipvs")
	l.addStandIn(t, firstNode)
	l.addStandIn(t, secondNode)
	l.awaitPod(t, firstNode, kubeadmPods, kubeProxyImage)
	l.awaitPod(t, secondNode, kubeadmPods, kubeProxyImage)
	original := l.template(t)
	migrate := func(t *testing.T) {
		l.paste(t, page.changeTemplate, page.replacePod, page.wholeCluster)
		l.awaitPod(t, secondNode, kubeadmPods, pageImage)
	}
	from := func(point string, reach func(t *testing.T)) {
		step(t, point, func(t *testing.T) {
			reach(t)
			l.rollsBack(t, page, original)
		})
	}

	untouched := l.awaitPod(t, secondNode, kubeadmPods, kubeProxyImage)
	from("before any change", func(*testing.T) {})
	from("a changed template", func(t *testing.T) { l.paste(t, page.changeTemplate) })
	from("one node", func(t *testing.T) {
		l.paste(t, page.changeTemplate, page.replacePod)
		l.awaitPod(t, firstNode, kubeadmPods, pageImage)
	})
	from("a halted roll-out", func(t *testing.T) {
		l.rollOutWrongKubeconfig(t, page)
		l.staysHalted(t, untouched, "3s")
	})
	l.keepsItsPod(t, untouched)

	from("the whole cluster", migrate)
	from("more changes than a history holds by default", func(t *testing.T) {
		migrate(t)
		for _, version := range strings.Split("abcdefghijkl", "") {
			l.kubectl(t, `-n kube-system patch daemonset/kube-proxy -p {"spec":{"template":{"spec":{"containers":[`+
				`{"name":"kube-proxy","image":"localhost/kube-proxy:`+version+`","args":["--service-metrics"]}]}}}}`)
		}
		l.kubectl(t, "-n kube-system rollout status daemonset/kube-proxy")
	})
	from("a return by the image alone", func(t *testing.T) {
		migrate(t)
		l.kubectl(t, "-n kube-system set image daemonset/kube-proxy kube-proxy="+kubeProxyImage)
	})
	for _, readme := range []string{"README.md", "deploy/README.md"} {
		from("the switch in "+readme, func(t *testing.T) {
			command := regexp.MustCompile(`(?m)^kubectl .* (patch|set image) .*\n`).FindString(strings.Join(shellBlocks(t, readme), ""))
			l.paste(t, command)
			l.awaitPod(t, secondNode, kubeadmPods, proxyImage)
		})
	}
}
