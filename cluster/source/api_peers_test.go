package source

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zaptest/observer"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func (r *running) serversText() string { return fmt.Sprint(r.Peers().APIServer) }

func TestAPIReleasesADeletedNodesAddressAfterAGrace(t *testing.T) {
	for grace, want := range map[time.Duration]string{
		time.Hour:             "peers [10.9.0.3 127.0.0.1 192.0.2.1]",
		50 * time.Millisecond: "peers [10.9.0.3 127.0.0.1]",
	} {
		server := newFakeServer(t, false)
		server.apply(nodeYAML("n1", "10.9.0.1"), nodeYAML("n2", "192.0.2.1"), serviceYAML("web", "10.0.0.1")+externalIP)
		r := startAPI(t, server.URL, true, func(a *API) { a.peers.nodeGrace = grace })
		r.awaitSynced(t, "web=10.0.0.1; peers [127.0.0.1 192.0.2.1]")
		server.remove("nodes", "n2", false)
		server.apply(nodeYAML("n3", "10.9.0.3"))
		await(t, want, r.peersText)
	}
}

func TestAPIKnowsEveryAddressOfAnotherNode(t *testing.T) {
	server := newFakeServer(t, false)
	server.apply(nodeYAML("n1", "10.9.0.1"), serviceYAML("web", "10.0.0.1")+externalIP, `{kind: Node,
metadata: {name: n2, annotations: {alpha.kubernetes.io/provided-node-ip: "10.9.0.2,fd00::2", projectcalico.org/IPv4Address: 10.8.0.2/24,
  flannel.alpha.coreos.com/public-ip: 10.7.0.2, other: 10.6.0.2}},
status: {addresses: [{type: Hostname, address: 10.5.0.2}, {type: InternalDNS, address: n2.test}]}}`)
	r := startAPI(t, server.URL, true, func(a *API) { a.peers.nodeGrace = 0 })
	r.awaitSynced(t, "web=10.0.0.1; peers [10.5.0.2 10.7.0.2 10.8.0.2 10.9.0.2 127.0.0.1 fd00::2]")

	server.apply("{kind: Node, metadata: {name: n2}}", nodeYAML("n3", "10.9.0.3"))
	await(t, "peers [10.5.0.2 10.7.0.2 10.8.0.2 10.9.0.2 10.9.0.3 127.0.0.1 fd00::2]", r.peersText)
}

func TestAPIKnowsTheKubeletsOnceAServiceAsksForOutlierDetection(t *testing.T) {
	kubelet := func(port int) string {
		return fmt.Sprintf(`{kind: Node, metadata: {name: n2},
status: {addresses: [{type: ExternalIP, address: 192.0.2.1}, {type: InternalIP, address: 10.9.0.2}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}}`, port)
	}
	server := newFakeServer(t, false)
	server.apply(nodeYAML("n1", "10.9.0.1"), kubelet(10250), serviceYAML("web", "10.0.0.1"))
	r := startAPI(t, server.URL, true)
	r.awaitSynced(t, "web=10.0.0.1; peers unknown")
	kubelets := func() string { return fmt.Sprint(r.Peers().Kubelets) }

	server.apply(strings.Replace(serviceYAML("web", "10.0.0.1"), "{name:", `{annotations: {ipvs-proxy/outlier-detection: "true"}, name:`, 1))
	await(t, "map[n2:10.9.0.2:10250]", kubelets)
	server.apply(kubelet(10251))
	await(t, "map[n2:10.9.0.2:10251]", kubelets)
}

func TestAPIKnowsTheEndpointsOfTheKubernetesService(t *testing.T) {
	slice := func(namespace, addr string) string {
		return strings.Replace(sliceYAML("kubernetes", addr), "{name:", "{namespace: "+namespace+", name:", 1) + "ports: [{port: 6443}]"
	}
	server := newFakeServer(t, false)
	server.apply(nodeYAML("n1", "10.9.0.1"), slice("default", "10.9.0.5"))
	r := startAPI(t, server.URL, false, func(a *API) { a.peers.serverGrace = 50 * time.Millisecond })
	r.awaitSynced(t, "; peers [10.9.0.5 127.0.0.1]")
	server.apply(slice("default", "10.9.0.6"), slice("tenant", "10.9.0.7"))
	await(t, fmt.Sprintf("[10.9.0.6:6443 %s]", server.Listener.Addr()), r.serversText)
}

func TestAPIKnowsItsServersNameBeforeItConnects(t *testing.T) {
	server := newFakeServer(t, false)
	server.Close()
	address, err := url.Parse(server.URL)
	must(t, err)
	var answer atomic.Pointer[[]netip.Addr]
	answer.Store(new(ips("192.0.2.7", "::ffff:192.0.2.8")))
	r := startAPI(t, "http://localhost:"+address.Port(), false, func(a *API) {
		a.peers.lookup = func(context.Context, string, string) ([]netip.Addr, error) { return *answer.Load(), nil }
	})
	// The dial itself resolves the name to loopback.
	has := func(addrs ...string) func() bool {
		return func() bool {
			return strings.Contains(r.serversText(), strings.Join(addrs, ":"+address.Port()+" ")) && strings.Contains(r.peersText(), strings.Join(addrs, " "))
		}
	}
	await(t, true, has("127.0.0.1", "192.0.2.7", "192.0.2.8"))
	answer.Store(new(ips("192.0.2.9")))
	await(t, true, has("127.0.0.1", "192.0.2.7", "192.0.2.8", "192.0.2.9"))
}

func TestAPIKnowsItsServerAndTheProxyBetween(t *testing.T) {
	proxy := newFakeServer(t, false)
	proxy.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, []byte(`{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "https://api.test", proxy-url: "`+proxy.URL+`"}}]}`), 0o600))
	api, err := NewAPI(APIConfig{Kubeconfig: kubeconfig, NodeName: "n1"})
	must(t, err)
	api.peers.lookup = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if host != "api.test" {
			return ips(host), nil
		}
		return ips("192.0.2.7"), nil
	}
	await(t, fmt.Sprintf("[%s 192.0.2.7:443]", proxy.Listener.Addr()), start(t, api, new(observer.ObservedLogs)).serversText)
}

func TestFormerAddressesOfTheServerAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peers := newPeerSet()
		store := cluster.NewStore()
		peers.publishTo(store)
		for port := range uint16(2 * maxServerAddrs) {
			peers.setServers(fromURL, netip.AddrPortFrom(ip("192.0.2.7"), port))
		}
		check(t, 1+maxServerAddrs, len(store.Peers().APIServer))
		time.Sleep(peers.serverGrace + time.Second)
		check(t, "[192.0.2.7:511]", fmt.Sprint(store.Peers().APIServer))
	})
}

func TestAPIKnowsTheOtherNodesOnceAServiceHasANodeSelector(t *testing.T) {
	server := newFakeServer(t, false)
	server.apply(nodeYAML("n1", "10.9.0.1"), nodeYAML("n2", "10.9.0.2"), serviceYAML("web", "10.0.0.1"))
	r := startAPI(t, server.URL, true)
	r.awaitSynced(t, "web=10.0.0.1; peers unknown")
	server.apply(strings.Replace(serviceYAML("web", "10.0.0.1"), "{name:", `{annotations: {ipvs-proxy/node-selector: edge}, name:`, 1))
	await(t, "peers [10.9.0.2 127.0.0.1]", r.peersText)
}
