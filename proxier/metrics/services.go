package metrics

import (
	"cmp"
	"maps"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func serviceDesc(name, help string, more ...string) *prometheus.Desc {
	// The label names avoid namespace, service, pod and endpoint. Prometheus puts labels with those names on its
	// targets, and they would displace ours.
	return prometheus.NewDesc(name, help, append([]string{"service_namespace", "name", "port", "protocol"}, more...), nil)
}

var (
	serviceConnections = serviceDesc("ipvs_proxy_service_connections_total", "Connections to a Service port through this node.")
	servicePackets     = serviceDesc("ipvs_proxy_service_packets_total", "Packets to and from a Service port.", "direction")
	serviceBytes       = serviceDesc("ipvs_proxy_service_bytes_total", "Bytes to and from a Service port.", "direction")
)

// services exports IPVS's counters for each Service port. A port has one virtual server for each address, and virtual
// servers come and go. A plain sum of their counters could fall, which Prometheus would read as a reset. So services
// adds up each virtual server's increase since the last scrape.
type services struct {
	list func() ([]ipvs.VirtualServer, error)

	mu      sync.Mutex // protects servers; the sync loop locks it too, so a scrape holds it only to copy the map
	servers map[ipvs.Key]counted

	scraping sync.Mutex // protects totals, and what each counted.last points to
	totals   map[ServicePort]traffic
}

type counted struct {
	port ServicePort
	last *traffic // the counters at the last scrape; kept when the virtual server passes to another port
}

type traffic struct{ connections, packetsIn, packetsOut, bytesIn, bytesOut uint64 }

// ExportServices adds the metrics of each Service port, read through list at each
// scrape. It must be called before the first sync.
func (m *Metrics) ExportServices(list func() ([]ipvs.VirtualServer, error)) {
	m.services = &services{list: list, servers: map[ipvs.Key]counted{}}
	m.registry.MustRegister(m.services)
}

// Assigned implements Observer.
func (m *Metrics) Assigned(key ipvs.Key, port ServicePort) {
	s := m.services
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if port == (ServicePort{}) {
		delete(s.servers, key)
	} else {
		s.servers[key] = counted{port: port, last: cmp.Or(s.servers[key].last, &traffic{})}
	}
}

func (*services) Describe(descs chan<- *prometheus.Desc) {
	descs <- serviceConnections
	descs <- servicePackets
	descs <- serviceBytes
}

func (s *services) Collect(out chan<- prometheus.Metric) {
	s.scraping.Lock()
	defer s.scraping.Unlock()
	found, err := s.list()
	if err != nil {
		out <- prometheus.NewInvalidMetric(serviceConnections, err)
		return
	}
	s.count(found)

	for port, total := range s.totals {
		emit := func(desc *prometheus.Desc, value uint64, direction ...string) {
			out <- port.metric(desc, prometheus.CounterValue, value, direction...)
		}
		emit(serviceConnections, total.connections)
		emit(servicePackets, total.packetsIn, "in")
		emit(servicePackets, total.packetsOut, "out")
		emit(serviceBytes, total.bytesIn, "in")
		emit(serviceBytes, total.bytesOut, "out")
	}
}

func (p ServicePort) metric(desc *prometheus.Desc, kind prometheus.ValueType, value uint64, more ...string) prometheus.Metric {
	labels := append([]string{p.Service.Namespace, p.Service.Name, strconv.Itoa(int(p.Port)), p.Protocol.String()}, more...)
	metric, err := prometheus.NewConstMetric(desc, kind, float64(value), labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}

func (s *services) count(found []ipvs.VirtualServer) {
	// A list that is read during a write can miss a virtual server. The next scrape then counts its increase.
	listed := make(map[ipvs.Key]*ipvs.Stats, len(found))
	for i := range found {
		listed[found[i].Key] = &found[i].Stats
	}
	totals := make(map[ServicePort]traffic, len(s.totals))
	s.mu.Lock()
	servers := maps.Clone(s.servers)
	s.mu.Unlock()
	for key, server := range servers {
		total, begun := totals[server.port]
		if !begun {
			total = s.totals[server.port]
		}
		if stats := listed[key]; stats != nil {
			now := traffic{stats.Connections, stats.PacketsIn, stats.PacketsOut, stats.BytesIn, stats.BytesOut}
			total = total.plusGain(*server.last, now)
			*server.last = now
		}
		totals[server.port] = total
	}
	s.totals = totals
}

func (t traffic) plusGain(last, now traffic) traffic {
	if now.connections < last.connections || now.packetsIn < last.packetsIn || now.packetsOut < last.packetsOut ||
		now.bytesIn < last.bytesIn || now.bytesOut < last.bytesOut {
		last = traffic{} // the virtual server was re-created, or its counters were zeroed
	}
	return traffic{
		connections: t.connections + now.connections - last.connections,
		packetsIn:   t.packetsIn + now.packetsIn - last.packetsIn,
		packetsOut:  t.packetsOut + now.packetsOut - last.packetsOut,
		bytesIn:     t.bytesIn + now.bytesIn - last.bytesIn,
		bytesOut:    t.bytesOut + now.bytesOut - last.bytesOut,
	}
}
