package metrics

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

var web = cluster.Name{Namespace: "default", Name: "web"}

func get(handler http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func scrape(m *Metrics) string { return get(m.Handler(&config.Config{}), "/metrics").Body.String() }

func wantLines(t *testing.T, m *Metrics, lines ...string) {
	t.Helper()
	text := scrape(m)
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

// busy returns metrics that have seen some of everything.
func busy(t *testing.T) *Metrics {
	t.Helper()
	store := cluster.NewStore()
	m := New(store, "v1")
	m.ExportServices(func() ([]ipvs.VirtualServer, error) { return nil, nil })
	m.Assigned(clusterIP, webPort)
	m.ExportEndpoints(func(ipvs.Key) ([]ipvs.RealServer, error) { return []ipvs.RealServer{{Addr: podAddr(0)}}, nil })
	m.Exported(clusterIP, claimOf(web, clusterIP, 1))
	store.SetService(&cluster.Service{Name: web})
	sync := Sync{Took: 3 * time.Millisecond, Changes: store.Take(), VirtualServers: 7, DrainingRealServers: 2}
	sync.Writes[IPVS] = 9
	sync.Failures[Sets] = 1
	sync.IPv6.External = 4
	m.Synced(sync)
	m.Repaired(Addresses, 3)
	m.Failed(Settings)
	m.Swept(time.Second, 5, 6)
	store.SetSlice(&cluster.Slice{Name: web, Service: "web"})

	health := m.CountHealth(healthcheck.Handler(func() healthcheck.Status { return healthcheck.Status{Healthy: true} }))
	for _, path := range []string{"/healthz", "/livez", "/other"} {
		get(health, path)
	}

	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	api, err := source.NewAPI(source.APIConfig{Master: server.URL, NodeName: "n1"})
	if err != nil || api.Check(t.Context()) == nil {
		t.Fatalf("want a client whose request fails, got %v", err)
	}
	m.Rejected(cluster.Name{Namespace: "default", Name: "web"}, "no_endpoint", 1)
	return m
}

func TestValues(t *testing.T) {
	m := busy(t)
	wantLines(t, m,
		`kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family="IPv4",le="0.002"} 0`,
		`kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family="IPv6",le="0.004"} 1`,
		`kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family="IPv4",le="16.384"} 1`,
		`kubeproxy_sync_proxy_rules_service_changes_total 1`,
		`ipvs_proxy_kernel_failures_total{part="settings"} 1`,
		`kubeproxy_sync_proxy_rules_service_changes_pending 0`,
		`kubeproxy_sync_proxy_rules_endpoint_changes_total 1`,
		`kubeproxy_sync_proxy_rules_endpoint_changes_pending 1`,
		`kubeproxy_sync_proxy_rules_no_local_endpoints_total{ip_family="IPv6",traffic_policy="external"} 4`,
		`kubeproxy_conntrack_reconciler_deleted_entries_total{ip_family="IPv4"} 5`,
		`kubeproxy_conntrack_reconciler_deleted_entries_total{ip_family="IPv6"} 6`,
		`kubeproxy_proxy_healthz_total{code="503"} 1`,
		`kubeproxy_proxy_livez_total{code="200"} 1`,
		`ipvs_proxy_virtual_servers 7`,
		`ipvs_proxy_draining_real_servers 2`,
		`ipvs_proxy_kernel_writes_total{part="ipvs"} 9`,
		`ipvs_proxy_kernel_failures_total{part="ipset"} 1`,
		`ipvs_proxy_repairs_total{part="addresses"} 3`,
		`# TYPE rest_client_requests_total counter`,
		`# TYPE go_goroutines gauge`,
		`# TYPE process_resident_memory_bytes gauge`,
	)
}

// The bubble's clock starts at 946684800.
func TestTimestampsShowAStuckSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := cluster.NewStore()
		m := New(store, "v1")
		if strings.Contains(scrape(m), "_timestamp_seconds{ip_family") {
			t.Error("a time is given before anything has happened")
		}
		m.Synced(Sync{First: true})
		time.Sleep(90 * time.Second)
		store.SetService(&cluster.Service{Name: web})
		m.Synced(Sync{Failures: [Parts]int{Rules: 1}})
		wantLines(t, m,
			`kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 9.466848e+08`,
			`kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{ip_family="IPv4"} 9.4668489e+08`)
		m.Synced(Sync{Failures: [Parts]int{IPVS: 1}})
		wantLines(t, m, `kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 9.4668489e+08`)
	})
}

func TestProgrammingTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(cluster.NewStore(), "v1")
		start := time.Now()
		time.Sleep(2 * time.Second)
		changes := cluster.Changes{Services: map[cluster.Name]cluster.Change{web: {Triggered: []cluster.Trigger{
			{At: start.Add(-time.Hour)}, {At: start}, {At: start.Add(time.Hour), IPv6: true},
		}}}}
		m.Synced(Sync{First: true, Changes: changes})
		m.Synced(Sync{Changes: changes})
		wantLines(t, m,
			`kubeproxy_network_programming_duration_seconds_sum{ip_family="IPv4"} 2`,
			`kubeproxy_network_programming_duration_seconds_bucket{ip_family="IPv4",le="300"} 1`,
			`kubeproxy_network_programming_duration_seconds_bucket{ip_family="IPv6",le="0"} 1`,
			`kubeproxy_network_programming_duration_seconds_sum{ip_family="IPv6"} 0`)
	})
}

func TestRoutes(t *testing.T) {
	m := New(cluster.NewStore(), "v1")
	for _, tc := range []struct {
		profiling  bool
		path, want string
	}{
		{false, "/proxyMode", "ipvs"},
		{false, "/healthz", "ok"},
		{false, "/configz", `{"kubeproxy.config.k8s.io":{"apiVersion":`},
		{false, "/debug/pprof/goroutine?debug=1", "404"},
		{true, "/debug/pprof/goroutine?debug=1", "goroutine profile"},
	} {
		if got := get(m.Handler(&config.Config{Profiling: tc.profiling}), tc.path).Body.String(); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.path, got, tc.want)
		}
	}
}

func TestWhatKubernetesComponentsTellOfThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := New(cluster.NewStore(), "v9").Handler(&config.Config{Args: []string{"--master=a\nb", "-v=3"}})
		get(handler, "/healthz")
		get(handler, "/healthz")
		time.Sleep(time.Hour + 62*time.Second)
		for path, patterns := range map[string][]string{
			"/metrics": {`kubernetes_build_info{.*git_version="v1\.\d+\.0\+ipvs-proxy\.v9",.*major="1",minor="\d+",platform="linux/\w+"} 1`},
			"/metrics/slis": {
				`kubernetes_healthcheck{name="ping",type="healthz"} 1`, `process_start_time_seconds 9.466848e\+08`,
				`kubernetes_healthchecks_total{name="ping",status="success",type="healthz"} 2`,
			},
			"/statusz": {"kube-proxy statusz", "Up: 1 hr 01 min 02 sec", "Binary version: v9"},
			"/flagz":   {"kube-proxy flags", "master=a.+b", "v=3", "ipvs-scheduler=rr"},
		} {
			page := get(handler, path).Body.String()
			for _, pattern := range patterns {
				if !regexp.MustCompile("\n" + pattern + "\n").MatchString(page) {
					t.Errorf("%s has no line %s", path, pattern)
				}
			}
		}
	})
}
