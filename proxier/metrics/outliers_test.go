package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func syncEjections(m *Metrics, changes ...EjectionChange) { m.Synced(Sync{Ejections: changes}) }

func TestEjectionsNameTheirServiceUntilItIsDeleted(t *testing.T) {
	m := New(cluster.NewStore(), "v1")
	syncEjections(m, EjectionChange{Service: web, Ejected: 2, New: []plan.Evidence{plan.EndpointSilent, plan.NodeSilent}})
	wantLines(t, m, `ipvs_proxy_ejected_endpoints{name="web",service_namespace="default"} 2`)

	syncEjections(m, EjectionChange{Service: web})
	wantLines(t, m,
		`ipvs_proxy_ejected_endpoints{name="web",service_namespace="default"} 0`,
		`ipvs_proxy_ejections_total{name="web",service_namespace="default",silent="endpoint"} 1`,
		`ipvs_proxy_ejections_total{name="web",service_namespace="default",silent="node"} 1`)

	syncEjections(m, EjectionChange{Service: web, Deleted: true})
	if text := scrape(m); strings.Contains(text, `name="web"`) {
		t.Errorf("series of the deleted Service are left:\n%s", text)
	}
	// A sum over a node with no ejections is still 0, and not empty.
	wantLines(t, m,
		`ipvs_proxy_ejected_endpoints{name="",service_namespace=""} 0`,
		`ipvs_proxy_ejections_total{name="",service_namespace="",silent="endpoint"} 0`,
		`ipvs_proxy_ejections_total{name="",service_namespace="",silent="node"} 0`)
}

func TestEjectionsPastTheCapAddUpInOneSeries(t *testing.T) {
	m := New(cluster.NewStore(), "v1")
	service := func(i int) cluster.Name { return cluster.Name{Namespace: "default", Name: fmt.Sprint("s", i)} }
	for i := range maxServicesWithEjections + 3 {
		syncEjections(m, EjectionChange{Service: service(i), Ejected: 1, New: []plan.Evidence{plan.NodeSilent}})
	}
	if got := strings.Count(scrape(m), `ipvs_proxy_ejected_endpoints{name="s`); got != maxServicesWithEjections {
		t.Errorf("%d Services are named, want %d", got, maxServicesWithEjections)
	}
	wantLines(t, m,
		`ipvs_proxy_ejected_endpoints{name="",service_namespace=""} 3`,
		`ipvs_proxy_ejections_total{name="",service_namespace="",silent="node"} 3`)

	// A deletion frees a place, and the Service that gets it is no longer counted in the shared series.
	syncEjections(m,
		EjectionChange{Service: service(0), Deleted: true},
		EjectionChange{Service: service(maxServicesWithEjections), Ejected: 2, New: []plan.Evidence{plan.NodeSilent}},
		EjectionChange{Service: service(maxServicesWithEjections + 1), Deleted: true})
	wantLines(t, m,
		`ipvs_proxy_ejected_endpoints{name="s1000",service_namespace="default"} 2`,
		`ipvs_proxy_ejected_endpoints{name="",service_namespace=""} 1`)
}
