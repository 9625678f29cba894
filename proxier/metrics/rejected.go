package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// RejectionReason is the name of a netfilter.Reason.
type RejectionReason string

func newRejected(f factory) *prometheus.CounterVec {
	return f.counters("ipvs_proxy_rejected_packets_total", "Packets that were refused or dropped, by Service and reason.", "service_namespace", "name", "reason")
}

// Rejected implements Observer.
func (m *Metrics) Rejected(service cluster.Name, reason RejectionReason, packets uint64) {
	// This fails only for a name that is not UTF-8, which no API server accepts.
	if counter, err := m.rejected.GetMetricWithLabelValues(service.Namespace, service.Name, string(reason)); err == nil {
		counter.Add(float64(packets))
	}
}

// ForgetRejected implements Observer.
func (m *Metrics) ForgetRejected(service cluster.Name) {
	m.rejected.DeletePartialMatch(prometheus.Labels{"service_namespace": service.Namespace, "name": service.Name})
}
