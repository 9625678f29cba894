package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// outliers holds the series of outlier detection. No label names a Service or an endpoint.
type outliers struct {
	ejected, suspended prometheus.Gauge
	ejections          map[plan.Evidence]prometheus.Counter
	probes             prometheus.Counter
}

func newOutliers(f factory) outliers {
	ejections := f.counters("ipvs_proxy_ejections_total", "Endpoints that were ejected, by what did not answer the probes.", "silent")
	return outliers{
		ejected:   f.gauges("ipvs_proxy_ejected_endpoints", "Endpoints that get no new connections because they do not answer.").WithLabelValues(),
		suspended: f.gauges("ipvs_proxy_outlier_detection_suspended", "1 while so many endpoints are silent that the fault is taken to be this node's.").WithLabelValues(),
		ejections: map[plan.Evidence]prometheus.Counter{plan.EndpointSilent: ejections.WithLabelValues("endpoint"), plan.NodeSilent: ejections.WithLabelValues("node")},
		probes:    f.counters("ipvs_proxy_outlier_probes_total", "Probes of endpoints and nodes.").WithLabelValues(),
	}
}

func (o *outliers) synced(sync Sync) {
	o.ejected.Set(float64(sync.EjectedEndpoints))
	for _, evidence := range sync.Ejections {
		o.ejections[evidence].Inc()
	}
}

// Detected implements Observer.
func (m *Metrics) Detected(probes int, suspended bool) {
	m.outliers.probes.Add(float64(probes))
	setFlag(m.outliers.suspended, suspended)
}
