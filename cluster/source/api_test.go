package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

const externalIP = "  externalIPs: [192.0.2.1]\n"

func startAPI(t *testing.T, url string, watchPeers bool, tune ...func(*API)) *running {
	core, logs := observer.New(zap.InfoLevel)
	api, err := NewAPI(APIConfig{Master: url, NodeName: "n1", WatchPeers: watchPeers, Log: zap.New(core)})
	must(t, err)
	for _, f := range tune {
		f(api)
	}
	return start(t, api, logs)
}

func TestAPIFollowsAndRelists(t *testing.T) {
	for name, tc := range map[string]struct {
		old           bool
		serviceFields string
	}{
		"streaming server": {serviceFields: " spec.clusterIP!=None"},
		"old server":       {old: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := newFakeServer(t, tc.old)
			server.apply(nodeYAML("n1", "10.9.0.1"), serviceYAML("web", "10.0.0.1")+externalIP, sliceYAML("web", "10.1.0.1"))
			r := startAPI(t, server.URL, false)
			r.awaitSynced(t, "web=10.0.0.1>10.1.0.1; peers [127.0.0.1]")
			await(t, "endpointslices !"+labelProxyName+",!service.kubernetes.io/headless\n"+
				"nodes metadata.name=n1\nservices !"+labelProxyName+tc.serviceFields, server.openWatches)

			server.apply(serviceYAML("db", "10.0.0.2"), sliceYAML("db", "10.1.0.2"))
			await(t, "db=10.0.0.2>10.1.0.2 web=10.0.0.1>10.1.0.1", r.servicesText)

			server.remove("services", "db", true)
			server.remove("endpointslices", "web-1", true)
			await(t, "web=10.0.0.1", r.servicesText)

			server.apply(sliceYAML("web", "10.1.0.3"))
			await(t, "web=10.0.0.1>10.1.0.3", r.servicesText)
			server.apply("metadata: {name: web-1}") // the slice loses its label
			await(t, "web=10.0.0.1", r.servicesText)
			server.remove("services", "web", false)
			await(t, "", r.servicesText)
		})
	}
}

func TestAPIWaitsForAndOutlivesNode(t *testing.T) {
	server := newFakeServer(t, false)
	server.apply(nodeYAML("n2", "10.9.0.2"))
	r := startAPI(t, server.URL, false)
	node := func() string { return fmt.Sprint(r.Node().Addrs, r.Node().Zone, " ", r.Node().Leaving) }
	r.awaitLog(t, `Node "n1" to be created`)

	server.apply("{kind: Node, metadata: {name: n1}}")
	r.awaitLog(t, `Node "n1" to have an InternalIP`)
	check(t, 0, len(r.first))
	server.apply(nodeYAML("n1", "10.9.0.1"))
	r.awaitSynced(t, "; peers [127.0.0.1]")

	server.apply("{kind: Node, metadata: {name: n1, labels: {topology.kubernetes.io/zone: a}}}")
	await(t, "[10.9.0.1]a false", node)
	server.remove("nodes", "n1", true)
	await(t, "[10.9.0.1]a true", node)
	server.apply(nodeYAML("n1", "10.9.0.7"))
	await(t, "[10.9.0.7] false", node)
}

func TestAPIWatchesPeersOnlyWhileNeeded(t *testing.T) {
	server := newFakeServer(t, false)
	watchingAll := func() bool { return strings.Contains(server.openWatches(), "nodes\n") }
	server.apply(nodeYAML("n1", "10.9.0.1"), nodeYAML("n2", "10.9.0.2"), serviceYAML("web", "10.0.0.1"))
	r := startAPI(t, server.URL, true, func(a *API) {
		a.peerIdleTimeout = 10 * time.Millisecond
		a.peers.nodeGrace = 0
	})
	r.awaitSynced(t, "web=10.0.0.1; peers unknown")

	for range 2 {
		await(t, false, watchingAll)
		server.apply(serviceYAML("web", "10.0.0.1") + externalIP)
		await(t, "peers [10.9.0.2 127.0.0.1]", r.peersText)
		check(t, true, watchingAll())
		server.apply(nodeYAML("n3", "10.9.0.3"))
		await(t, "peers [10.9.0.2 10.9.0.3 127.0.0.1]", r.peersText)
		server.remove("nodes", "n3", false)
		await(t, "peers [10.9.0.2 127.0.0.1]", r.peersText)
		server.remove("services", "web", false)
		await(t, "peers unknown", r.peersText)
	}
}

func TestAPIGoesOnWithoutItsNode(t *testing.T) {
	for want, node := range map[string]string{`no Node "n1"`: nodeYAML("n2", "10.9.0.2"), "--node-ip": "{kind: Node, metadata: {name: n1}}"} {
		server := newFakeServer(t, false)
		server.apply(node, serviceYAML("web", "10.0.0.1"))
		r := startAPI(t, server.URL, false, func(a *API) { a.nodeWait = 200 * time.Millisecond })
		r.awaitSynced(t, "web=10.0.0.1; peers [127.0.0.1]")
		r.awaitLog(t, want)
		server.apply(nodeYAML("n1", "10.9.0.1"))
		await(t, true, func() bool { return r.Node() != nil && len(r.Node().Addrs) == 1 })
	}
}

func TestFirstViewDoesNotWaitForTheNode(t *testing.T) {
	server := newFakeServer(t, true)
	server.apply(serviceYAML("web", "10.0.0.1"))
	api := apiFor(t, server.ServeHTTP)
	api.nodeWait = time.Hour
	store, err := FirstView(t.Context(), api)
	must(t, err)
	check(t, 1, len(store.Services()))
}

func TestAPIFirstViewAndPeers(t *testing.T) {
	for name, tc := range map[string]struct {
		denied bool
		wait   time.Duration
		want   string
	}{
		"waits for them":      {wait: time.Minute, want: "web=10.0.0.1; peers [10.9.0.2 127.0.0.1]"},
		"but not without end": {denied: true, wait: 10 * time.Millisecond, want: "web=10.0.0.1; peers unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			server := newFakeServer(t, false)
			server.denyPeers = tc.denied
			server.apply(nodeYAML("n1", "10.9.0.1"), nodeYAML("n2", "10.9.0.2"), serviceYAML("web", "10.0.0.1")+externalIP)
			startAPI(t, server.URL, true, func(a *API) { a.peerWait = tc.wait }).awaitSynced(t, tc.want)
		})
	}
}

func TestAPIReportsOutageAndDoesNotSync(t *testing.T) {
	server := newFakeServer(t, false)
	server.Close()
	startAPI(t, server.URL, false).awaitLog(t, "connection refused")
}

func TestAPIPingsSilentConnections(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, []byte(`{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "https://[::1]:1", insecure-skip-tls-verify: true}}]}`), 0o600))
	api, err := NewAPI(APIConfig{Kubeconfig: kubeconfig, NodeName: "n1"})
	must(t, err)
	settings := baseTransport(api.http.Transport).HTTP2
	check(t, 30*time.Second, settings.SendPingTimeout+settings.PingTimeout)
}

func TestNewAPINamesTheFix(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for name, tc := range map[string]struct{ kubeconfig, want string }{
		"outside a pod":      {"", "set clientConnection.kubeconfig or --kubeconfig"},
		"missing kubeconfig": {filepath.Join(t.TempDir(), "absent"), "absent: no such file"},
		"empty kubeconfig":   {os.DevNull, "names no API server"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := NewAPI(APIConfig{Kubeconfig: tc.kubeconfig, NodeName: "n1"}); !strings.Contains(fmt.Sprint(err), tc.want) {
				t.Errorf("got %v, want it to say %q", err, tc.want)
			}
		})
	}
}

func TestAnEmptyKubeconfigMeansTheServiceAccount(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("KUBERNETES_SERVICE_PORT", "1")
	config, err := loadRESTConfig(os.DevNull, "")
	if missing, ok := errors.AsType[*fs.PathError](err); ok { // this is no pod
		check(t, "/var/run/secrets/kubernetes.io/serviceaccount/token", missing.Path)
		return
	}
	must(t, err)
	check(t, "https://127.0.0.1:1", config.Host)
}
