package metrics

import (
	"fmt"
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spf13/pflag"
	kubeversion "k8s.io/component-base/version"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// This file has the pages and metrics by which every Kubernetes component describes itself.

// exportKubernetesBuild exports kubernetes_build_info, with the Kubernetes release whose libraries this binary is built
// with.
func exportKubernetesBuild(f factory, version string) {
	major, minor, _ := strings.Cut(kubeversion.DefaultKubeBinaryVersion, ".")
	vcs := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			vcs[setting.Key] = setting.Value
		}
	}
	treeState := map[string]string{"true": "dirty", "false": "clean"}[vcs["vcs.modified"]]
	f.gauges("kubernetes_build_info", "Always 1; the labels name the Kubernetes release that the binary is built against.",
		"major", "minor", "git_version", "git_commit", "git_tree_state", "build_date", "go_version", "compiler", "platform").
		WithLabelValues(major, minor, fmt.Sprintf("v%s.%s.0+ipvs-proxy.%s", major, minor, version), vcs["vcs.revision"], treeState, vcs["vcs.time"],
			runtime.Version(), runtime.Compiler, runtime.GOOS+"/"+runtime.GOARCH).Set(1)
}

// newSLIs returns the service level indicators (SLIs) that /metrics/slis serves, and a function to call for each answer to
// /healthz on the metrics address. kube-proxy's SLIs cover only those answers too.
func newSLIs(started time.Time) (_ prometheus.Gatherer, pinged func()) {
	registry := prometheus.NewRegistry()
	f := factory{promauto.With(registry)}
	f.gauges("process_start_time_seconds", "When the process started.").WithLabelValues().Set(float64(started.UnixMilli()) / 1000)
	latest := f.gauges("kubernetes_healthcheck", "1 if the latest check passed.", "name", "type")
	all := f.counters("kubernetes_healthchecks_total", "Checks, by their result.", "name", "status", "type")
	return registry, func() {
		latest.WithLabelValues("ping", "healthz").Set(1)
		all.WithLabelValues("ping", "success", "healthz").Inc()
	}
}

const pageHeader = "\nkube-proxy %s\nWarning: this page of ipvs-proxy is for people, and its form may change.\n\n"

func (m *Metrics) serveStatus(w http.ResponseWriter, _ *http.Request) {
	up := int(time.Since(m.started).Seconds())
	respond(w, plainText, fmt.Sprintf(pageHeader+"Started: %s\nUp: %d hr %02d min %02d sec\nGo version: %s\nBinary version: %s\n",
		"statusz", m.started.Format(time.UnixDate), up/3600, up/60%60, up%60, runtime.Version(), m.version))
}

func serveFlags(w http.ResponseWriter, cfg *config.Config) {
	var page strings.Builder
	fmt.Fprintf(&page, pageHeader, "flags")
	cfg.Flags().VisitAll(func(f *pflag.Flag) { page.WriteString(f.Name + "=" + logging.Line(f.Value.String()) + "\n") })
	respond(w, plainText, page.String())
}
