package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	k8smetrics "k8s.io/component-base/metrics"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

const (
	labelFamily = "ip_family"
	labelIPv4   = "IPv4"
	labelIPv6   = "IPv6"
)

// family holds kube-proxy's series for one IP family. kube-proxy syncs each family separately. Our sync serves both
// families, so each sync is recorded in both.
type family struct {
	syncDuration, programming, sweepDuration prometheus.Observer
	ruleFailures, sweptFlows                 prometheus.Counter
	noLocalInternal, noLocalExternal         prometheus.Gauge
}

// familyMaker registers the metrics that have an ip_family label. It returns a function that gives the series for one
// value of that label.
func familyMaker(f factory) func(label string) family {
	workBuckets := prometheus.ExponentialBuckets(0.001, 2, 15)
	programmingBuckets := k8smetrics.MergeBuckets(
		[]float64{0.25, 0.5},
		prometheus.LinearBuckets(1, 1, 59),
		prometheus.LinearBuckets(60, 5, 12),
		prometheus.LinearBuckets(120, 30, 7),
	)
	syncDuration := f.histograms("kubeproxy_sync_proxy_rules_duration_seconds",
		"How long a sync took.", workBuckets, labelFamily)
	programming := f.histograms("kubeproxy_network_programming_duration_seconds",
		"Time from a change of a pod or a Service to the end of the sync that applied it.", programmingBuckets, labelFamily)
	sweepDuration := f.histograms("kubeproxy_conntrack_reconciler_sync_duration_seconds",
		"How long a scan for stale UDP flows took.", workBuckets, labelFamily)
	sweptFlows := f.counters("kubeproxy_conntrack_reconciler_deleted_entries_total",
		"Stale UDP flows that were deleted.", labelFamily)
	ruleFailures := f.counters("kubeproxy_sync_proxy_rules_iptables_restore_failures_total",
		"Failed nftables operations. The name is kube-proxy's, where the metric counts failures of iptables-restore.", labelFamily)
	noLocal := f.gauges("kubeproxy_sync_proxy_rules_no_local_endpoints_total",
		"Service ports with a Local policy and endpoints only on other nodes.", labelFamily, "traffic_policy")

	return func(label string) family {
		return family{
			syncDuration:    syncDuration.WithLabelValues(label),
			programming:     programming.WithLabelValues(label),
			sweepDuration:   sweepDuration.WithLabelValues(label),
			sweptFlows:      sweptFlows.WithLabelValues(label),
			ruleFailures:    ruleFailures.WithLabelValues(label),
			noLocalInternal: noLocal.WithLabelValues(label, "internal"),
			noLocalExternal: noLocal.WithLabelValues(label, "external"),
		}
	}
}

func (f *family) synced(sync Sync, noLocal plan.NoLocalEndpoints) {
	f.syncDuration.Observe(sync.Took.Seconds())
	f.ruleFailures.Add(float64(sync.Failures[Rules]))
	f.noLocalInternal.Set(float64(noLocal.Internal))
	f.noLocalExternal.Set(float64(noLocal.External))
}

func (f *family) swept(took time.Duration, deleted int) {
	f.sweepDuration.Observe(took.Seconds())
	f.sweptFlows.Add(float64(deleted))
}
