package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const syncPrefix = "kubeproxy_sync_proxy_rules_"

var (
	serviceChanges  = prometheus.NewDesc(syncPrefix+"service_changes_total", "Changes of Services.", nil, nil)
	servicesPending = prometheus.NewDesc(syncPrefix+"service_changes_pending", "Changes of Services that wait for a sync.", nil, nil)
	sliceChanges    = prometheus.NewDesc(syncPrefix+"endpoint_changes_total", "Changes of EndpointSlices.", nil, nil)
	slicesPending   = prometheus.NewDesc(syncPrefix+"endpoint_changes_pending", "Changes of EndpointSlices that wait for a sync.", nil, nil)
	lastQueued      = prometheus.NewDesc(syncPrefix+"last_queued_timestamp_seconds", "When the latest change of a Service or an EndpointSlice arrived.", []string{labelFamily}, nil)
	lastSynced      = prometheus.NewDesc(syncPrefix+"last_timestamp_seconds", "When the latest successful sync ended.", []string{labelFamily}, nil)
)

// progress exports how far the syncs lag behind the cluster. It reads the store at each scrape, so its values stay
// current while a sync is stuck.
type progress struct {
	store      *cluster.Store
	lastSynced atomic.Int64 // Unix nanoseconds; 0 before the first successful sync
}

func (*progress) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{serviceChanges, servicesPending, sliceChanges, slicesPending, lastQueued, lastSynced} {
		out <- desc
	}
}

func (p *progress) Collect(out chan<- prometheus.Metric) {
	stats := p.store.Stats()
	out <- prometheus.MustNewConstMetric(serviceChanges, prometheus.CounterValue, float64(stats.ServiceEvents))
	out <- prometheus.MustNewConstMetric(servicesPending, prometheus.GaugeValue, float64(stats.PendingServiceEvents))
	out <- prometheus.MustNewConstMetric(sliceChanges, prometheus.CounterValue, float64(stats.SliceEvents))
	out <- prometheus.MustNewConstMetric(slicesPending, prometheus.GaugeValue, float64(stats.PendingSliceEvents))

	// A timestamp is left out until it has a value. Exported as 0, it would fire the alerts that compute its age.
	if !stats.LastQueued.IsZero() {
		collectTime(out, lastQueued, stats.LastQueued.UnixNano())
	}
	if nanos := p.lastSynced.Load(); nanos != 0 {
		collectTime(out, lastSynced, nanos)
	}
}

func collectTime(out chan<- prometheus.Metric, desc *prometheus.Desc, unixNanos int64) {
	for _, label := range []string{labelIPv4, labelIPv6} {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(unixNanos)/1e9, label)
	}
}
