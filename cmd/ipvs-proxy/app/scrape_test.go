package app

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func TestOnlyTheClusterMayScrape(t *testing.T) {
	addr := netip.MustParseAddr
	prefix := netip.MustParsePrefix
	store := cluster.NewStore()
	handler := clusterClients{
		nodeName:     "node1",
		clusterCIDRs: []netip.Prefix{prefix("fd00:244::/48")},
		store:        store,
		pods:         newPodEndpoints(),
		isRoutedPod:  func(client netip.Addr) bool { return client == addr("172.16.0.1") },
	}.only(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("the metrics")) }))
	mayRead := func(client string) bool {
		local := net.TCPAddrFromAddrPort(netip.MustParseAddrPort("[::ffff:192.0.2.11]:10249"))
		request := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, local), http.MethodGet, "/metrics", nil)
		request.RemoteAddr = net.JoinHostPort(client, "40000")
		request.Header.Set("X-Forwarded-For", "127.0.0.1")
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		return strings.Contains(response.Body.String(), "the metrics")
	}

	if !mayRead("192.0.2.11") || mayRead("192.0.2.12") {
		t.Error("while nothing is known of the cluster, only this node may read")
	}

	store.SetNode(&cluster.Node{Addrs: []netip.Addr{addr("198.51.100.11")}, PodCIDRs: []netip.Prefix{prefix("10.244.1.0/24")}})
	store.SetPeers(cluster.Peers{
		Known:    true,
		Addrs:    map[netip.Addr]struct{}{addr("192.0.2.12"): {}, addr("192.0.2.1"): {}},
		Kubelets: map[string]netip.AddrPort{"node2": netip.MustParseAddrPort("192.0.2.12:10250")},
		Sources:  []netip.Addr{addr("192.0.2.12")},
		PodCIDRs: []netip.Prefix{prefix("10.244.2.0/24")},
	})
	store.SetSlice(&cluster.Slice{Name: cluster.Name{Name: "slice"}, Service: "service", Endpoints: []cluster.Endpoint{
		{Addr: addr("172.16.9.9"), Pod: "prometheus-0", Node: "node2"},
		{Addr: addr("172.16.9.10"), Pod: "prometheus-1", Node: "node1"},
		{Addr: addr("203.0.113.6"), Pod: "imported", Node: "elsewhere"},
		{Addr: addr("203.0.113.7"), Pod: "by-hand"},
		{Addr: addr("203.0.113.5"), Node: "node2"},
	}})
	for what, c := range map[string]struct {
		client string
		want   bool
	}{
		"loopback":                            {"::1", true},
		"another address of this node":        {"198.51.100.11", true},
		"a pod in this node's range":          {"10.244.1.5", true},
		"a pod that is masqueraded to a node": {"192.0.2.12", true},
		"a pod in another node's range":       {"10.244.2.5", true},
		"a pod in the cluster's range":        {"fd00:244:0:7::5", true},
		"a routed pod of this node":           {"172.16.0.1", true},
		"a pod that is an endpoint":           {"172.16.9.9", true},
		"one on this node":                    {"172.16.9.10", true},
		"a pod of another cluster":            {"203.0.113.6", false},
		"a pod on no node":                    {"203.0.113.7", false},
		"an endpoint that is no pod":          {"203.0.113.5", false},
		"the API server's load balancer":      {"192.0.2.1", false},
		"a host on the nodes' network":        {"192.0.2.100", false},
		"a private address beside the pods":   {"10.244.3.5", false},
		"a link-local neighbour":              {"fe80::1%eth0", false},
	} {
		if got := mayRead(c.client); got != c.want {
			t.Errorf("%s, %s: may read = %t, want %t", what, c.client, got, c.want)
		}
	}
}
