// Package metrics serves Prometheus metrics: kube-proxy's, under its names,
// labels and buckets, and those of ipvs-proxy. docs/metrics.md lists them.
package metrics

import (
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// Metrics is the Observer that keeps the Prometheus metrics. A scrape does not wait for a sync to end.
type Metrics struct {
	registry  *prometheus.Registry
	version   string
	started   time.Time
	progress  *progress
	services  *services // nil without --service-metrics
	endpoints *endpoints

	ipv4, ipv6          family
	outliers            *outliers
	parts               [Parts]part
	virtualServers      prometheus.Gauge
	drainingRealServers prometheus.Gauge
	configRefused       prometheus.Gauge
	healthz, livez      *prometheus.CounterVec
	rejected            *prometheus.CounterVec
}

var _ Observer = (*Metrics)(nil)

// part holds the series of one piece of kernel state.
type part struct{ writes, failures, repairs prometheus.Counter }

// New registers the metrics. Each scrape reads the number of pending changes from store.
func New(store *cluster.Store, version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), version: version, started: time.Now(), progress: &progress{store: store}}
	m.registry.MustRegister(m.progress)
	f := factory{promauto.With(m.registry)}

	newFamily := familyMaker(f)
	m.ipv4 = newFamily(labelIPv4)
	m.ipv6 = newFamily(labelIPv6)
	m.healthz = f.counters("kubeproxy_proxy_healthz_total", "Answers to /healthz, by HTTP status.", "code")
	m.livez = f.counters("kubeproxy_proxy_livez_total", "Answers to /livez, by HTTP status.", "code")

	writes := f.counters("ipvs_proxy_kernel_writes_total", "Writes to the kernel, including failed writes.", "part")
	failures := f.counters("ipvs_proxy_kernel_failures_total", "Reads and writes that the kernel refused.", "part")
	repairs := f.counters("ipvs_proxy_repairs_total", "Kernel objects that the proxy repaired after another program changed them.", "part")
	for p := range Parts {
		name := p.String()
		m.parts[p] = part{writes.WithLabelValues(name), failures.WithLabelValues(name), repairs.WithLabelValues(name)}
	}
	m.virtualServers = f.gauges("ipvs_proxy_virtual_servers", "IPVS virtual servers that the proxy manages.").WithLabelValues()
	m.drainingRealServers = f.gauges("ipvs_proxy_draining_real_servers", "IPVS real servers with weight 0, which get no new connections.").WithLabelValues()
	f.gauges("ipvs_proxy_build_info", "Always 1; the labels describe the binary.", "version", "go_version").
		WithLabelValues(version, runtime.Version()).Set(1)
	m.rejected = newRejected(f)
	exportKubernetesBuild(f, version)
	exportViewAge(f, store)
	m.outliers = newOutliers(f)
	m.configRefused = f.gauges("ipvs_proxy_config_refused", "1 while the proxy refuses an edited configuration file and keeps the old configuration.").WithLabelValues()
	return m
}

// SetConfigRefused records whether the proxy has refused an edit of its configuration file, and still runs on the
// previous configuration.
func (m *Metrics) SetConfigRefused(refused bool) { setFlag(m.configRefused, refused) }

func setFlag(gauge prometheus.Gauge, on bool) {
	if on {
		gauge.Set(1)
	} else {
		gauge.Set(0)
	}
}

// Synced implements Observer.
func (m *Metrics) Synced(sync Sync) {
	now := time.Now()
	for p := range m.parts {
		m.parts[p].writes.Add(float64(sync.Writes[p]))
		m.parts[p].failures.Add(float64(sync.Failures[p]))
	}
	m.virtualServers.Set(float64(sync.VirtualServers))
	m.drainingRealServers.Set(float64(sync.DrainingRealServers))
	m.outliers.synced(sync)
	m.ipv4.synced(sync, sync.IPv4)
	m.ipv6.synced(sync, sync.IPv6)

	// As in kube-proxy, a sync counts as successful if nothing failed in nftables, even if writes for single Services
	// failed.
	if sync.Failures[Rules] == 0 {
		m.progress.lastSynced.Store(now.UnixNano())
	}
	if !sync.First {
		m.programmed(sync.Changes, now)
	}
}

func (m *Metrics) programmed(changes cluster.Changes, now time.Time) {
	for _, change := range changes.Services {
		for _, trigger := range change.Triggered {
			if trigger.At.Before(m.started) {
				continue // the change is older than this process, so its delay would measure the proxy's downtime
			}
			series := m.ipv4.programming
			if trigger.IPv6 {
				series = m.ipv6.programming
			}
			// The control plane's clock may be ahead of ours.
			series.Observe(max(0, now.Sub(trigger.At).Seconds()))
		}
	}
}

// Repaired implements Observer.
func (m *Metrics) Repaired(part Part, objects int) {
	m.parts[part].repairs.Add(float64(objects))
}

// Failed implements Observer.
func (m *Metrics) Failed(part Part) { m.parts[part].failures.Inc() }

// Swept implements Observer.
func (m *Metrics) Swept(took time.Duration, deletedIPv4, deletedIPv6 int) {
	m.ipv4.swept(took, deletedIPv4)
	m.ipv6.swept(took, deletedIPv6)
}

// factory makes and registers metrics.
type factory struct{ auto promauto.Factory }

func (f factory) counters(name, help string, labels ...string) *prometheus.CounterVec {
	return f.auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

func (f factory) gauges(name, help string, labels ...string) *prometheus.GaugeVec {
	return f.auto.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
}

func (f factory) histograms(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return f.auto.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
}
