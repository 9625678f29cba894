//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

// The plug-in's exit statuses other than 0.
const (
	exitFindings = 1
	exitError    = 2
)

// TestPlugin runs "kubectl ipvs" and a real Prometheus on a kubeadm cluster with deploy/kubeadm-patch.yaml.
// testdata/shop.yaml has four faults, and a stale node is the fifth. No step needs an earlier one to have passed.
func TestPlugin(t *testing.T) {
	l := startLab(t)
	l.buildPlugin(t)
	l.installKubeProxy(t, "ipvs")
	l.kubectl(t, "-n kube-system patch daemonset/kube-proxy --patch-file "+deploy+"/kubeadm-patch.yaml")
	l.joinNode(t, *imageArchive)
	l.openShop(t)

	t.Run("only the cluster gets the metrics", l.canBeScraped)
	l.startPrometheus(t, metricsAddress(t, l.awaitPod(t, firstNode, kubeadmPods, proxyImage)).String())
	l.pluginSteps(t)
	for l.askedToRepeat(t) {
		l.buildPlugin(t)
		l.pluginSteps(t)
	}
}

func (l *lab) pluginSteps(t *testing.T) {
	t.Run("Prometheus sees the rejections", func(t *testing.T) {
		l.awaitSeries(t, `up == 1`)
		l.awaitSeries(t, `ipvs_proxy_view_age_seconds == 0`)
		for service, reason := range map[string]string{
			"cart": "no_endpoint", "search": "refused_by_endpoint", "admin": "source_range", "cache": "no_local_endpoint",
		} {
			l.awaitSeries(t, fmt.Sprintf(`ipvs_proxy_rejected_packets_total{service_namespace="shop", name=%q, reason=%q} > 0`, service, reason))
		}
	})
	t.Run("administrator", func(t *testing.T) { l.runPlugin(t, controlplane.AdminKubeconfig, administratorRuns) })
	t.Run("the picture for the README", l.drawsPluginPicture)
	t.Run("each refused connection is listed once", l.listsEachRefusalOnce)
	t.Run("developer", func(t *testing.T) { l.runPlugin(t, developerKubeconfig, developerRuns) })

	t.Run("a stale node", func(t *testing.T) {
		l.cutOffProxy(t)
		l.awaitSeries(t, `ipvs_proxy_view_age_seconds >= 60`)
		l.runPlugin(t, controlplane.AdminKubeconfig, staleRuns)
		l.awaitAlert(t, "IPVSProxyViewStale", `instance="guest"`)
	})
	t.Run("an alert for each Service that rejects its clients", func(t *testing.T) {
		for _, service := range []string{"cart", "search", "cache"} {
			l.awaitAlert(t, "IPVSProxyServiceRejectsClients", fmt.Sprintf(`service_namespace="shop", name=%q`, service))
		}
		l.wantNoSeries(t, `ALERTS{name=~"web|admin"} or ALERTS{alertname="IPVSProxyDown"}`)
	})
	t.Run("the node recovers", func(t *testing.T) {
		l.awaitSeries(t, `ipvs_proxy_view_age_seconds == 0 unless on (instance) ALERTS{alertname="IPVSProxyViewStale"}`)
	})

	t.Run("a silent node", func(t *testing.T) {
		l.addStandIn(t, secondNode)
		l.awaitPod(t, secondNode, kubeadmPods, proxyImage)
		l.runPlugin(t, controlplane.AdminKubeconfig, silentRuns)
		l.kubectl(t, "delete node/"+secondNode)
	})
}

// listsEachRefusalOnce compares the count of "rejected" with the client's own log. A refused connection is one packet.
func (l *lab) listsEachRefusalOnce(t *testing.T) {
	attempts := func() int { return strings.Count(l.kubectl(t, "-n shop logs unlucky"), "tried 10.96.0.81:80,") }
	least := attempts()
	out, _ := l.plugin(t, controlplane.AdminKubeconfig, "rejected -n shop cart -o json")
	most := attempts() + 1 // the newest may not be in the log yet
	var report struct{ Rejections []struct{ Packets int } }
	must(t, json.Unmarshal([]byte(out), &report))
	if len(report.Rejections) != 1 || report.Rejections[0].Packets < least || report.Rejections[0].Packets > most {
		t.Errorf("got %+v, want one client with %d to %d packets", report.Rejections, least, most)
	}
}

var administratorRuns = []pluginRun{
	{line: "status", want: []string{`^guest +\S+ +yes +yes +current`, `Ready: 1 of 1 node`}},
	{line: "status -o json", want: []string{`"node": "guest"`, `"answered": 1`}},

	{line: "explain -n shop web", want: []string{`web-canary.* gets 20%`, `web-stable.* gets 80%`}, unwanted: []string{`(?i)stale|rejected|dropped`}},
	{line: "explain -n shop web --node guest", want: []string{`guest`, `web-canary.* gets 20%`}},
	{line: "explain -n shop admin --from unlucky", status: exitFindings, want: []string{`is dropped: the client's address is not in a source range: 198\.51\.100\.0/24`}},
	{line: "explain -f testdata/shop-unapplied.yaml", status: exitFindings, want: []string{`ipvs-proxy\.io/weights.*ipvs-proxy/weights`}},

	// One command names each fault.
	{line: "explain -n shop cart", status: exitFindings, want: []string{`The selector app=wbe matches no running pod`}},
	{line: "explain -n shop search", status: exitFindings, want: []string{`Check the Service's targetPort.* 8081`}},
	{line: "explain -n shop admin", status: exitFindings, want: []string{`not in loadBalancerSourceRanges`, `198\.51\.100\.0/24`}},
	{line: "explain -n shop cache", status: exitFindings, want: []string{`the traffic policy is Local`}},

	{line: "rejected", want: []string{
		`shop/cart +TCP 10\.96\.0\.81:80 +no_endpoint .*shop/unlucky`,
		`shop/search +TCP 10\.96\.0\.82:80 +refused_by_endpoint .*shop/unlucky`,
		`shop/admin +TCP 203\.0\.113\.1:80 +source_range .*shop/unlucky`,
		`shop/cache +TCP 10\.96\.0\.84:80 +no_local_endpoint .*shop/unlucky`,
	}},
	{line: "rejected -n shop cart", want: []string{`no_endpoint`}, unwanted: []string{`shop/search`}},
	{line: "top -n shop web --interval 6s", want: []string{`web-canary .* (1\d|2\d)\.\d% +20\.0%`, `web-stable .* (7\d|8\d)\.\d% +80\.0%`}},
	{line: "connections -n shop web --limit 3", want: []string{`shop/shopper +guest +shop/web .* ESTABLISHED`}},
	{line: "connections -n shop --pod web-canary", want: []string{`shop/shopper .* web-canary`}, unwanted: []string{`web-stable`}},
	{line: "check", want: []string{`shop/cache: internalTrafficPolicy is Local`, `^(ok|warn) +1  guest`}, unwanted: []string{`Not checked`}},
	{line: "annotations", want: []string{`^ipvs-proxy/weights: `}},
}

// needsRights is what a command that must ask the proxies tells a developer.
var needsRights = []string{`you lack the right`, `pods/exec`, `kubectl ipvs explain SERVICE`}

var developerRuns = []pluginRun{
	{line: "explain web", want: []string{`web-canary.* gets 20%`, `could not see`}},
	{line: "explain web --from shopper", want: []string{`web-canary.* gets 20%`, `could not see`}},
	{line: "explain web --node guest", want: []string{`could not see`}},
	{line: "explain -f testdata/shop-unapplied.yaml", status: exitFindings, want: []string{`ipvs-proxy\.io/weights.*ipvs-proxy/weights`}},
	{line: "explain cart", status: exitFindings, want: []string{`The selector app=wbe matches no running pod`}},
	{line: "explain search", status: exitFindings, want: []string{`targetPort 8081, but the selected pods declare 8080`}},
	{line: "explain admin", want: []string{`dropped unless its client is in a source range: 198\.51\.100\.0/24`}},
	{line: "explain cache", want: []string{`the traffic policy is Local`}},
	{line: "explain -n default kubernetes", status: exitError, want: []string{`you lack the right to get services`}},
	{line: "status", status: exitError, want: needsRights},
	{line: "rejected cart", status: exitError, want: needsRights},
	{line: "top web", status: exitError, want: needsRights},
	{line: "connections web", status: exitError, want: needsRights},
	{line: "check", want: []string{`Services`, `Not checked: the nodes`}},
	{line: "annotations", want: []string{`^ipvs-proxy/weights: `}},
}

var staleRuns = []pluginRun{
	{line: "status", status: exitFindings, want: []string{`^guest .* STALE`, `STALE: node guest`}},
	{line: "explain -n shop cart", status: exitFindings, want: []string{`STALE: node guest`}, unwanted: []string{`check the selector`}},
	{line: "rejected -n shop cart", status: exitFindings, want: []string{`STALE: node guest`, `no_endpoint`}},
}

// The stand-in has no kubelet that could run a command.
var silentRuns = []pluginRun{
	{line: "status", status: exitFindings, want: []string{`^guest +\S+ +yes`, `No answer from 1 node \(second\)`}},
	{line: "explain -n shop web", status: exitFindings, want: []string{`web-canary.* gets 20%`, `No answer from 1 node \(second\)`}},
}
