package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// maxServicesWithEjections caps the number of Services that the ejection metrics name. Each has three series.
const maxServicesWithEjections = 1_000

// silentLabels holds the values of the label "silent".
var silentLabels = map[plan.Evidence]string{plan.EndpointSilent: "endpoint", plan.NodeSilent: "node"}

// outliers holds the series of outlier detection. A Service has series from its first ejection until it is deleted.
// The Services past the cap share the series whose namespace and name are empty. Those series always exist.
type outliers struct {
	ejected   *prometheus.GaugeVec
	ejections *prometheus.CounterVec
	suspended prometheus.Gauge
	probes    prometheus.Counter

	mu    sync.Mutex // protects named and unnamed
	named sets.Set[cluster.Name]
	// unnamed holds the number of ejected endpoints of each Service that is past the cap and has any.
	unnamed map[cluster.Name]int
}

func newOutliers(f factory) *outliers {
	o := &outliers{
		ejected: f.gauges("ipvs_proxy_ejected_endpoints", "Endpoints that get no new connections because they do not answer.",
			"service_namespace", "name"),
		ejections: f.counters("ipvs_proxy_ejections_total", "Ejections of endpoints. The label silent says whether the endpoint or its node did not answer the probes.",
			"service_namespace", "name", "silent"),
		suspended: f.gauges("ipvs_proxy_outlier_detection_suspended", "1 while outlier detection is suspended, because so many endpoints do not answer that this node may be at fault.").WithLabelValues(),
		probes:    f.counters("ipvs_proxy_outlier_probes_total", "Probes that outlier detection sent to endpoints and nodes.").WithLabelValues(),
		named:     sets.New[cluster.Name](),
		unnamed:   map[cluster.Name]int{},
	}
	o.createSeries(cluster.Name{})
	return o
}

func (o *outliers) createSeries(service cluster.Name) {
	o.ejected.WithLabelValues(service.Namespace, service.Name)
	for _, silent := range silentLabels {
		o.ejections.WithLabelValues(service.Namespace, service.Name, silent)
	}
}

func (o *outliers) deleteSeries(service cluster.Name) {
	o.ejected.DeleteLabelValues(service.Namespace, service.Name)
	for _, silent := range silentLabels {
		o.ejections.DeleteLabelValues(service.Namespace, service.Name, silent)
	}
}

func (o *outliers) synced(sync Sync) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, change := range sync.Ejections {
		o.record(change)
	}
}

func (o *outliers) record(change EjectionChange) {
	service := change.Service
	if change.Ejected > 0 && !o.named.Has(service) && len(o.named) < maxServicesWithEjections {
		o.named.Insert(service)
		o.createSeries(service)
	}

	var labels cluster.Name
	if o.named.Has(service) {
		labels = service
		o.ejected.WithLabelValues(service.Namespace, service.Name).Set(float64(change.Ejected))
		o.setUnnamed(service, 0)
	} else {
		o.setUnnamed(service, change.Ejected)
	}
	for _, evidence := range change.New {
		o.ejections.WithLabelValues(labels.Namespace, labels.Name, silentLabels[evidence]).Inc()
	}

	if change.Deleted {
		o.named.Delete(service)
		o.deleteSeries(service)
	}
}

// setUnnamed sets a Service's part of the gauge that the Services past the cap share.
func (o *outliers) setUnnamed(service cluster.Name, ejected int) {
	o.ejected.WithLabelValues("", "").Add(float64(ejected - o.unnamed[service]))
	if ejected == 0 {
		delete(o.unnamed, service)
	} else {
		o.unnamed[service] = ejected
	}
}

// Detected implements Observer.
func (m *Metrics) Detected(probes int, suspended bool) {
	m.outliers.probes.Add(float64(probes))
	setFlag(m.outliers.suspended, suspended)
}
