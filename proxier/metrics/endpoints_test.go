package metrics

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

func podAddr(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 244, byte(i >> 8), byte(i)}), 8080)
}

func claimOf(name cluster.Name, key ipvs.Key, endpoints int) plan.Claim {
	frontend := &plan.Frontend{Key: key, Port: &cluster.ServicePort{Port: 80, Protocol: ipvs.TCP}}
	for i := range endpoints {
		frontend.Endpoints = append(frontend.Endpoints, plan.Endpoint{Addr: podAddr(i), Origin: &cluster.Endpoint{Pod: fmt.Sprint("web-", i)}})
	}
	return plan.Claim{Service: &cluster.Service{Name: name}, Frontend: frontend}
}

func TestEndpointCountersAddUpAndNeverFall(t *testing.T) {
	counts := map[ipvs.Key]uint64{clusterIP: 10, nodePort: 5}
	m := New(cluster.NewStore(), "v1")
	m.ExportEndpoints(func(key ipvs.Key) ([]ipvs.RealServer, error) {
		return []ipvs.RealServer{{Addr: podAddr(0), Weight: 9, Active: 2, Stats: ipvs.Stats{Connections: counts[key]}}, {Addr: podAddr(7)}}, nil
	})
	const labels = `{endpoint_address="10.244.0.0:8080",endpoint_pod="web-0",name="web",port="80",protocol="TCP",service_namespace="default"} `
	m.Exported(clusterIP, claimOf(web, clusterIP, 1))
	m.Exported(nodePort, claimOf(web, nodePort, 1))
	wantLines(t, m, "ipvs_proxy_endpoint_connections_total"+labels+"15", "ipvs_proxy_endpoint_active_connections"+labels+"4", "ipvs_proxy_endpoint_weight"+labels+"9")

	m.Exported(nodePort, plan.Claim{})
	counts[clusterIP] = 11
	wantLines(t, m, "ipvs_proxy_endpoint_connections_total"+labels+"16")
	counts[clusterIP] = 1 // made anew
	wantLines(t, m, "ipvs_proxy_endpoint_connections_total"+labels+"17")

	m.Exported(clusterIP, plan.Claim{})
	if strings.Contains(scrape(m), `name="web"`) {
		t.Error("a Service that no longer asks is still exposed")
	}
}

func TestATornListCountsNoConnectionTwice(t *testing.T) {
	var found []ipvs.RealServer
	m := New(cluster.NewStore(), "v1")
	m.ExportEndpoints(func(ipvs.Key) ([]ipvs.RealServer, error) { return found, nil })
	m.Exported(clusterIP, claimOf(web, clusterIP, 1))
	counted := func(n uint64) ipvs.RealServer {
		return ipvs.RealServer{Addr: podAddr(0), Stats: ipvs.Stats{Connections: n}}
	}
	for _, found = range [][]ipvs.RealServer{{counted(10)}, {counted(12), counted(12)}, nil, {counted(13)}} {
		if text := scrape(m); len(found) > 0 && !strings.Contains(text, fmt.Sprint(`"default"} `, found[0].Stats.Connections, "\n")) {
			t.Errorf("after the list %v:\n%s", found, text)
		}
	}
}

func TestServicesPastTheCapAreLeftOutWhole(t *testing.T) {
	var read []uint16
	m := New(cluster.NewStore(), "v1")
	m.ExportEndpoints(func(key ipvs.Key) ([]ipvs.RealServer, error) {
		read = append(read, key.Addr.Port())
		return []ipvs.RealServer{{Addr: podAddr(0)}}, nil
	})
	for i, endpoints := range []int{realsPerService + 1, realsPerService, realsPerService, realsPerService, realsPerService, realsPerService - 1, 2, 1} {
		key := ipvs.Key{Addr: netip.AddrPortFrom(clusterIP.Addr.Addr(), uint16(i))}
		claim := claimOf(cluster.Name{Namespace: "a", Name: fmt.Sprint("s", 9-i)}, key, endpoints)
		claim.Service.Created = int64(i)
		m.Exported(key, claim)
	}
	text := scrape(m)
	if len(read) != 6 || strings.Contains(text, `name="s9"`) || strings.Contains(text, `name="s3"`) || !strings.Contains(text, "omitted_services 2\n") {
		t.Errorf("want all but the largest and the one with no room, read %v and got:\n%s", read, text)
	}
}

func TestPoolsCountOnceAndKeepTheWeightsComparable(t *testing.T) {
	// web-0 has a share of 10%, web-1 has the rest, and web-2 drains in a retired pool.
	ranged := claimOf(web, clusterIP, 3)
	ranged.Frontend.Ranges = []cluster.PortRange{{Protocol: ipvs.TCP, First: 80, Last: 90}}
	all := ranged.Frontend.Endpoints
	all[0].Weight = 1
	all[1].Weight = 9
	m := New(cluster.NewStore(), "v1")
	m.ExportEndpoints(func(key ipvs.Key) ([]ipvs.RealServer, error) {
		if key.Fwmark == 0 {
			t.Error("the empty virtual server of a range was read")
			return nil, nil
		}
		i := key.Fwmark - 1
		return []ipvs.RealServer{{Addr: all[i].Addr, Weight: 100 * min(1, all[i].Weight), Stats: ipvs.Stats{Connections: 5}}}, nil
	})
	m.Exported(clusterIP, ranged)
	var want []string
	for i, e := range all {
		pool := claimOf(web, ipvs.MarkKey(uint32(i+1), false), 0)
		pool.Frontend.Pool = &plan.Pool{All: all, Retired: e.Weight == 0}
		if e.Weight > 0 {
			pool.Frontend.Endpoints = plan.Endpoints{{Addr: e.Addr, Origin: e.Origin, Weight: 100}}
		}
		m.Exported(pool.Frontend.Key, pool)
		labels := fmt.Sprintf(`{endpoint_address="%s",endpoint_pod="web-%d",name="web",port="80",protocol="TCP",service_namespace="default"} `, e.Addr, i)
		want = append(want, "ipvs_proxy_endpoint_connections_total"+labels+"5", fmt.Sprint("ipvs_proxy_endpoint_weight", labels, e.Weight))
	}
	wantLines(t, m, want...)
}
