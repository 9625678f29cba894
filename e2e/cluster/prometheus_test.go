//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

const (
	prometheusAddress = "127.0.0.1:9090"
	// prometheusPodIP is in kubeadm.yaml's podSubnet, and outside the real node's part of that.
	prometheusPodIP = "10.244.255.1"
)

// prometheusConfig has a static target, because Debian builds Prometheus without Kubernetes' service discovery.
const prometheusConfig = `
global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [%q]
scrape_configs:
- job_name: kube-proxy
  static_configs:
  - targets: [%q]
    labels: {instance: %[3]s, node: %[3]s}
`

// startPrometheus has a Prometheus with deploy/alerts.yaml scrape the real node. It runs beside the control plane, which
// from now on reaches the node from a pod's address, as a Prometheus on another node would.
func (l *lab) startPrometheus(t *testing.T, target string) {
	fetching.Lock()
	defer fetching.Unlock()
	program, err := fetch.Prometheus(t.Context())
	must(t, err)
	l.programs["promtool"], err = fetch.Promtool(t.Context())
	must(t, err)

	_, err = l.try("bash", "-ec", fmt.Sprintf("ip address add %s/32 dev lo; ip route add %s/32 dev guest src %[1]s", prometheusPodIP, nodeAddress))
	must(t, err)
	rules, err := filepath.Abs(deploy + "/alerts.yaml")
	must(t, err)
	must(t, os.WriteFile(l.path("prometheus.yaml"), fmt.Appendf(nil, prometheusConfig, rules, target, firstNode), 0o644))
	prometheus, err := process.Start(l.plane.Namespace(), exec.Command(program, "--config.file="+l.path("prometheus.yaml"),
		"--storage.tsdb.path="+l.path("prometheus"), "--web.listen-address="+prometheusAddress), l.path("prometheus.log"))
	must(t, err)
	t.Cleanup(func() {
		prometheus.Kill()
		if t.Failed() {
			t.Log("prometheus.log:\n" + process.Tail(prometheus.Output(), 10))
		}
	})
}

// query returns the series of an instant query, one on each line.
func (l *lab) query(query string) (string, error) {
	return l.try("promtool", "query", "instant", "http://"+prometheusAddress, query)
}

// awaitSeries waits until a query gives exactly one series.
func (l *lab) awaitSeries(t *testing.T, query string) {
	t.Helper()
	eventually(t, func() error {
		series, err := l.query(query)
		if err != nil {
			return err
		}
		if strings.Count(series, "=>") != 1 {
			return fmt.Errorf("%s gives %q, want one series", query, series)
		}
		t.Log(series)
		return nil
	})
}

func (l *lab) wantNoSeries(t *testing.T, query string) {
	t.Helper()
	series, err := l.query(query)
	must(t, err)
	if series != "" {
		t.Errorf("%s gives\n%s\nwant nothing", query, series)
	}
}

// awaitAlert waits until the alert with this name and these labels is pending, and then until it fires. Each wait
// has its own time limit.
func (l *lab) awaitAlert(t *testing.T, name, labels string) {
	t.Helper()
	l.awaitSeries(t, fmt.Sprintf(`ALERTS{alertname=%q, %s}`, name, labels))
	l.awaitSeries(t, fmt.Sprintf(`ALERTS{alertname=%q, %s, alertstate="firing"}`, name, labels))
}
