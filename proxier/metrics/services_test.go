package metrics

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

var (
	clusterIP = ipvs.Key{Addr: netip.MustParseAddrPort("10.96.0.1:80"), Protocol: ipvs.TCP}
	nodePort  = ipvs.Key{Addr: netip.MustParseAddrPort("192.0.2.1:30080"), Protocol: ipvs.TCP}
	webPort   = ServicePort{Service: web, Port: 80, Protocol: ipvs.TCP}
)

func TestServiceCountersNeverFall(t *testing.T) {
	var table []ipvs.VirtualServer
	m := New(cluster.NewStore(), "v1")
	m.ExportServices(func() ([]ipvs.VirtualServer, error) { return table, nil })
	type counts map[ipvs.Key]uint64
	expect := func(kernel counts, want uint64) {
		t.Helper()
		table = nil
		for key, n := range kernel {
			table = append(table, ipvs.VirtualServer{Key: key, Stats: ipvs.Stats{Connections: n, PacketsIn: 2 * n, PacketsOut: 3 * n, BytesIn: 4 * n, BytesOut: n << 40}})
		}
		const labels = `name="web",port="80",protocol="TCP",service_namespace="default"}`
		wantLines(t, m,
			fmt.Sprint(`ipvs_proxy_service_connections_total{`+labels+" ", want),
			fmt.Sprint(`ipvs_proxy_service_packets_total{direction="in",`+labels+" ", 2*want),
			fmt.Sprint(`ipvs_proxy_service_packets_total{direction="out",`+labels+" ", 3*want),
			fmt.Sprint(`ipvs_proxy_service_bytes_total{direction="in",`+labels+" ", 4*want),
			fmt.Sprint(`ipvs_proxy_service_bytes_total{direction="out",`+labels+" ", float64(want<<40)))
	}

	m.Assigned(clusterIP, webPort)
	m.Assigned(nodePort, webPort)
	expect(counts{clusterIP: 10, nodePort: 5}, 15)
	expect(counts{clusterIP: 11}, 16) // the list missed one
	expect(counts{clusterIP: 11, nodePort: 7}, 18)
	expect(counts{clusterIP: 1, nodePort: 7}, 19) // made anew

	heir := ServicePort{Service: cluster.Name{Namespace: "a", Name: "\"\n"}, Port: 81, Protocol: ipvs.TCP}
	m.Assigned(nodePort, heir)
	expect(counts{clusterIP: 1, nodePort: 9}, 19)
	wantLines(t, m, `ipvs_proxy_service_connections_total{name="\"\n",port="81",protocol="TCP",service_namespace="a"} 2`)

	m.Assigned(clusterIP, ServicePort{})
	if strings.Contains(scrape(m), `name="web"`) {
		t.Error("a deleted Service is still exposed")
	}
}

func TestASyncGoesOnDuringAScrapeThatFails(t *testing.T) {
	m := New(cluster.NewStore(), "v1")
	m.ExportServices(func() ([]ipvs.VirtualServer, error) {
		m.Assigned(clusterIP, webPort)
		m.Synced(Sync{})
		return nil, errors.New("timed out")
	})
	if text := scrape(m); strings.Contains(text, "ipvs_proxy_service_") || !strings.Contains(text, "ipvs_proxy_build_info") {
		t.Errorf("want all metrics but those of Services, got:\n%s", text)
	}
}
