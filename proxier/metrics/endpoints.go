package metrics

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// These cap the number of real servers that one scrape reads, because any tenant can ask for endpoint metrics. Each
// real server adds at most three series.
const (
	realsPerService = 2_000
	realsPerNode    = 10_000
)

func endpointDesc(name, help string) *prometheus.Desc {
	return serviceDesc(name, help, "endpoint_address", "endpoint_pod")
}

var (
	endpointConnections = endpointDesc("ipvs_proxy_endpoint_connections_total", "Connections to an endpoint through this node.")
	endpointActive      = endpointDesc("ipvs_proxy_endpoint_active_connections", "Connections to an endpoint through this node that are established now.")
	endpointWeight      = endpointDesc("ipvs_proxy_endpoint_weight", "The highest weight among an endpoint's real servers.")
	servicesOmitted     = prometheus.NewDesc("ipvs_proxy_endpoint_metrics_omitted_services", "Services that have no endpoint metrics because the limit on series is reached.", nil, nil)
)

// endpoints exports IPVS's figures for each endpoint. An endpoint has a real server in several virtual servers, which
// come and go. So its counter adds up each real server's increase since the last scrape, and never falls.
type endpoints struct {
	read func(ipvs.Key) ([]ipvs.RealServer, error)

	mu     sync.Mutex // protects claims; the sync loop locks it too, so a scrape holds it only to copy the map
	claims map[ipvs.Key]plan.Claim

	// scraping protects last and totals.
	scraping sync.Mutex
	last     map[realServer]uint64 // each real server's count of connections at the last scrape
	totals   map[endpoint]endpointFigures
}

type realServer struct {
	key  ipvs.Key
	addr netip.AddrPort
}

type endpoint struct {
	port ServicePort
	addr netip.AddrPort
	pod  string
}

type endpointFigures struct{ connections, active, weight uint64 }

// ExportEndpoints turns on endpoint metrics for the Services that ask for them. Each scrape calls read to list a
// virtual server's real servers. ExportEndpoints must be called before the first sync.
func (m *Metrics) ExportEndpoints(read func(ipvs.Key) ([]ipvs.RealServer, error)) {
	m.endpoints = &endpoints{read: read, claims: map[ipvs.Key]plan.Claim{}}
	m.registry.MustRegister(m.endpoints)
}

// Exported implements Observer.
func (m *Metrics) Exported(key ipvs.Key, claim plan.Claim) {
	m.endpoints.mu.Lock()
	defer m.endpoints.mu.Unlock()
	m.endpoints.claims[key] = claim
	if claim.Frontend == nil {
		delete(m.endpoints.claims, key)
	}
}

func (*endpoints) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{endpointConnections, endpointActive, endpointWeight, servicesOmitted} {
		descs <- desc
	}
}

func (e *endpoints) Collect(out chan<- prometheus.Metric) {
	e.scraping.Lock()
	defer e.scraping.Unlock()
	e.mu.Lock()
	claims := slices.Collect(maps.Values(e.claims))
	e.mu.Unlock()
	claims, omitted := withinCap(claims)
	out <- prometheus.MustNewConstMetric(servicesOmitted, prometheus.GaugeValue, float64(omitted))
	if err := e.count(claims); err != nil {
		out <- prometheus.NewInvalidMetric(endpointConnections, err)
		return
	}
	for of, total := range e.totals {
		labels := []string{of.addr.String(), of.pod}
		out <- of.port.metric(endpointConnections, prometheus.CounterValue, total.connections, labels...)
		out <- of.port.metric(endpointActive, prometheus.GaugeValue, total.active, labels...)
		out <- of.port.metric(endpointWeight, prometheus.GaugeValue, total.weight, labels...)
	}
}

// withinCap returns the claims of the Services that fit within realsPerService and realsPerNode, and the number of Services
// left out. A claim is a virtual server's plan with its Service. Claims without endpoints are dropped too. A Service is kept
// or left out as a whole. Older Services go first, so a new Service never displaces one that is exported. A Service without
// a creation time counts as the oldest here.
func withinCap(claims []plan.Claim) (kept []plan.Claim, omitted int) {
	reals := map[cluster.Name]int{}
	byName := map[cluster.Name]*cluster.Service{}
	for _, claim := range claims {
		reals[claim.Service.Name] += len(claim.Frontend.RealServers())
		byName[claim.Service.Name] = claim.Service
	}
	room := realsPerNode
	for _, service := range slices.SortedFunc(maps.Values(byName), func(a, b *cluster.Service) int {
		return cmp.Or(cmp.Compare(a.Created, b.Created), a.Name.Compare(b.Name))
	}) {
		if reals[service.Name] > min(realsPerService, room) {
			delete(byName, service.Name)
			omitted++
		} else {
			room -= reals[service.Name]
		}
	}
	return slices.DeleteFunc(claims, func(c plan.Claim) bool { return byName[c.Service.Name] == nil || len(possibleReals(c.Frontend)) == 0 }), omitted
}

// possibleReals returns the endpoints that a virtual server may have as real servers. In a pool, any endpoint of its port may drain.
func possibleReals(f *plan.Frontend) plan.Endpoints {
	if f.Pool != nil {
		return f.Pool.All
	}
	return f.RealServers()
}

// weightOf returns a real server's weight among all endpoints of its port. A weight in a pool counts only within that pool,
// so it is scaled to the endpoint's weight in the frontend, which reflects the shares.
func weightOf(f *plan.Frontend, planned *plan.Endpoint, have ipvs.RealServer) uint64 {
	if f.Pool == nil || planned.Weight == 0 {
		return uint64(have.Weight)
	}
	return uint64(have.Weight) * uint64(f.Pool.All.Find(have.Addr).Weight) / uint64(planned.Weight)
}

func (e *endpoints) count(claims []plan.Claim) error {
	last := map[realServer]uint64{}
	totals := map[endpoint]endpointFigures{}
	for _, claim := range claims {
		found, err := e.read(claim.Frontend.Key)
		if err != nil {
			return err
		}
		for _, have := range found {
			planned := claim.Frontend.EndpointOf(have.Addr)
			server := realServer{claim.Frontend.Key, have.Addr}
			if _, repeated := last[server]; repeated || planned == nil {
				continue
			}
			of := endpoint{PortOf(claim), have.Addr, planned.Origin.Pod}
			total, begun := totals[of]
			if !begun {
				total.connections = e.totals[of].connections
			}
			gain := have.Stats.Connections
			last[server] = gain
			if e.last[server] <= gain { // otherwise the real server was re-created, and counts from 0
				gain -= e.last[server]
			}
			totals[of] = endpointFigures{total.connections + gain, total.active + uint64(have.Active), max(total.weight, weightOf(claim.Frontend, planned, have))}
		}
	}
	e.keepUnlisted(claims, last, totals)
	e.last = last
	e.totals = totals
	return nil
}

// keepUnlisted keeps the previous counts of planned real servers that the kernel did not list. A list that is read
// during a write can miss an entry.
func (e *endpoints) keepUnlisted(claims []plan.Claim, last map[realServer]uint64, totals map[endpoint]endpointFigures) {
	for _, claim := range claims {
		for _, planned := range possibleReals(claim.Frontend) {
			of := endpoint{PortOf(claim), planned.Addr, planned.Origin.Pod}
			server := realServer{claim.Frontend.Key, planned.Addr}
			before, known := e.last[server]
			if _, listed := last[server]; listed || !known {
				continue
			}
			last[server] = before
			if _, begun := totals[of]; !begun {
				totals[of] = endpointFigures{connections: e.totals[of].connections}
			}
		}
	}
}
