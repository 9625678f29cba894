package proxier

import (
	stdcmp "cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/nodeselector"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/offload"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/perpacket"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/ping"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/pools"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

// tester is what the rig needs of testing.T and rapid.T.
type tester interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// rig is one node: a kernel, a cluster, and a proxy that can be stopped and
// started between them. It must be used in a synctest bubble.
type rig struct {
	t       tester
	fake    *fake // nil on a real kernel
	tap     *tap
	config  config.Config
	options Options // for the parts that may be left out
	// objectsPerSync, if set, makes smaller Services count as large.
	objectsPerSync int
	logs           *observer.ObservedLogs
	// These do the damage that the Kernel interface cannot.
	deleteDevice, flushFirewall func()
	tunnels                     direct.Kernel
	felixRules                  func() (takeover.FelixRules, error)
	// These are for the prober.
	checkScheduler func(name string) error
	checkTunnel    func(ipv6 bool) error

	services map[cluster.Name]*cluster.Service
	slices   map[cluster.Name]*cluster.Slice
	node     *cluster.Node
	peers    cluster.Peers
	host     *fakeHost
	network  *fakeNetwork
	// perPacketTables says which families have the table of udp-per-packet. Even on a real kernel, it is only a flag.
	perPacketTables plan.PerFamily[atomic.Bool]
	// offloadTable is the same for the table of offload.
	offloadTable atomic.Bool

	store   *cluster.Store
	proxier *Proxier // nil while it is down
	cancel  func()
	done    chan struct{}
}

const (
	syncPeriod   = 5 * time.Minute // long, so that no audit hides a mistake
	drainTimeout = 30 * time.Second
)

var podRanges = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/32")}

func newRig(t tester, kernel Kernel) *rig {
	return &rig{
		t:          t,
		tap:        &tap{inner: kernel},
		config:     config.Config{NodeName: thisNode, Scheduler: "rr", SyncPeriod: syncPeriod, DrainTimeout: drainTimeout, DetectLocal: config.DetectLocal{Mode: config.ClusterCIDR, ClusterCIDRs: podRanges}},
		services:   map[cluster.Name]*cluster.Service{},
		slices:     map[cluster.Name]*cluster.Slice{},
		node:       &cluster.Node{Zone: "east", Addrs: ips(nodeIP)},
		peers:      peers(ip(peerIP)),
		host:       &fakeHost{addrs: ips(nodeIP), changed: wait.NewSignal(), checks: map[uint16]healthcheck.Check{}},
		network:    &fakeNetwork{},
		felixRules: func() (takeover.FelixRules, error) { return takeover.FelixRules{}, nil },
		store:      cluster.NewStore(),
	}
}

func newFakeRig(t tester) *rig {
	f := newFake()
	r := newRig(t, f.kernel())
	r.fake = f
	r.tunnels = fakeTunnels{f}
	r.checkScheduler = fakeIPVS{f}.CheckScheduler
	r.checkTunnel = fakeTunnels{f}.Check
	r.deleteDevice = f.deleteDevice
	r.flushFirewall = f.flushFirewall
	return r
}

// onFake runs a test on an empty fake kernel, with the proxy not yet started.
func onFake(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newFakeRig(t)
		defer r.stop()
		test(t, r)
	})
}

// proxierOptions returns the options of a new proxy, which lists the cluster afresh.
func (r *rig) proxierOptions(log *zap.Logger) Options {
	r.store = cluster.NewStore()
	r.store.SetNode(r.node)
	r.store.SetPeers(r.peers)
	for _, service := range r.services {
		r.store.SetService(service)
	}
	for _, slice := range r.slices {
		r.store.SetSlice(slice)
	}
	kernel := r.tap.kernel()
	cfg := r.config
	kernel.Local = r.host
	kernel.Alarms = r.options.Kernel.Alarms
	clear(r.host.checks)
	options := r.options
	options.Config = &cfg
	options.IPv6 = true
	options.Store = r.store
	options.Kernel = kernel
	options.Checks = r.host
	options.Log = log
	options.Ports = r.host
	options.Features = r.newFeatures()
	options.Prober = r.newProber(options.Log)
	return options
}

// launch runs a new proxy.
func (r *rig) launch(synced <-chan struct{}) {
	core, logs := observer.New(zap.DebugLevel)
	p := New(r.proxierOptions(zap.New(core)))
	p.servers.objectsPerSync = stdcmp.Or(r.objectsPerSync, p.servers.objectsPerSync)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	r.proxier = p
	r.logs = logs
	r.cancel = cancel
	r.done = done
	go func() { p.Run(ctx, synced); close(done) }()
	synctest.Wait()
}

func (r *rig) newFeatures() []feature.Feature {
	return []feature.Feature{
		takeover.New(takeover.Kernel{KubeProxy: stdcmp.Or[Predecessor](r.options.Predecessor, noPredecessor{}), FelixRules: r.felixRules, Device: tapDevice{r.tap}}),
		direct.New(tapTunnels{r.tunnels, r.tap}, r.config.DirectForwarding, true),
		outlier.New(outlier.Options{
			Store: r.store, Traffic: r.network, Dial: r.network.dial,
			NodeName: r.config.NodeName, AllServices: r.config.OutlierDetection, HealthzPort: r.config.HealthzAddress.Port(),
		}),
		nodeselector.New(listedSets{r.tap.inner}, true),
		ping.New(listedSets{r.tap.inner}, true),
		pools.New(listedSets{r.tap.inner}, r.store, true),
		perpacket.New(listedSets{r.tap.inner}, r.perPacketTable, true),
		offload.New(listedSets{r.tap.inner}, fakeTable{&r.offloadTable}, true),
	}
}

func (r *rig) newProber(log *zap.Logger) *prober.Prober {
	return prober.New(prober.Kernel{
		Addrs: r.host.Addrs, Listeners: r.host.listeners, SourcePorts: r.host.SourcePorts,
		CheckScheduler: r.checkScheduler, CheckTunnel: r.checkTunnel, CheckDraws: func() error { return nil },
		CheckOffload: func() error { return nil },
	}, log)
}

func (r *rig) start() {
	r.t.Helper()
	synced := make(chan struct{})
	close(synced)
	r.launch(synced)
}

func (r *rig) stop() {
	if r.proxier == nil {
		return
	}
	r.cancel()
	r.proxier = nil
	<-r.done
}

func (r *rig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// change is one event in the cluster.
type change func(*rig)

func put(s *cluster.Service) change {
	return func(r *rig) { r.services[s.Name] = s; r.store.SetService(s) }
}

func remove(name string) change {
	return func(r *rig) { delete(r.services, named(name)); r.store.DeleteService(named(name)) }
}

func putSlice(s *cluster.Slice) change {
	return func(r *rig) { r.slices[s.Name] = s; r.store.SetSlice(s) }
}

func removeSlice(name cluster.Name) change {
	return func(r *rig) { delete(r.slices, name); r.store.DeleteSlice(name) }
}

func endpoints(service string, all ...cluster.Endpoint) change {
	return putSlice(slice(service, all...))
}

func putNode(node *cluster.Node) change { return func(r *rig) { r.node = node; r.store.SetNode(node) } }

func putPeers(p cluster.Peers) change { return func(r *rig) { r.peers = p; r.store.SetPeers(p) } }

// apply lets a running proxy see the changes all at once, and waits until it has acted.
func (r *rig) apply(changes ...change) {
	all := func() {
		for _, c := range changes {
			c(r)
		}
	}
	if r.proxier == nil {
		all()
		return
	}
	r.betweenSyncs(all)
	synctest.Wait()
}

// betweenSyncs runs f on the loop or, if that is waiting for something else, meanwhile.
func (r *rig) betweenSyncs(f func()) {
	synctest.Wait()
	done := make(chan struct{})
	select {
	case r.proxier.inbox <- func(*Proxier) { defer close(done); f() }:
		<-done
	default:
		f()
	}
}

// startWith starts the proxy on a cluster, and forgets the calls that this took.
func (r *rig) startWith(changes ...change) {
	r.t.Helper()
	r.apply(changes...)
	r.start()
	r.tap.take()
}

func (r *rig) setLocalAddresses(addrs []netip.Addr) {
	r.host.mu.Lock()
	r.host.addrs = addrs
	r.host.mu.Unlock()
	r.host.changed.Raise()
	synctest.Wait()
}

func (r *rig) dump() dump { return dumpOf(r.tap.inner, r.tunnels) }

// fresh starts another proxy on the same cluster and an empty fake kernel, and returns its stopped rig.
func (r *rig) fresh() *rig {
	other := newFakeRig(r.t)
	other.config = r.config
	other.services = r.services
	other.slices = r.slices
	other.node = r.node
	other.peers = r.peers
	other.copyFacts(r)
	other.start()
	other.stop()
	return other
}

func expect[T any](t tester, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (r *rig) expectAsFresh() {
	r.t.Helper()
	fresh := r.fresh()
	expect(r.t, "kernel, against a fresh start's", r.dump().withoutDrainingPools().lines(), fresh.dump().lines())
	expect(r.t, "tables, against a fresh start's", r.exposureTables(), fresh.exposureTables())
	if r.fake != nil {
		expect(r.t, "rules, against a fresh start's", r.exposureExtensions(), fresh.exposureExtensions())
	}
	expect(r.t, "health checks, against a fresh start's", r.host.published(), fresh.host.published())
	expect(r.t, "reserved ports, against a fresh start's", r.host.readPorts().reserved, fresh.host.readPorts().reserved)
}

// calls returns the calls of some kinds since they were last looked at.
func (r *rig) calls(kinds ...callKind) []string {
	var texts []string
	for _, c := range r.tap.take() {
		if slices.Contains(kinds, c.kind) {
			texts = append(texts, c.text)
		}
	}
	return texts
}

func (r *rig) expectWrites(want ...string) {
	r.t.Helper()
	expect(r.t, "writes", r.calls(writeCall), want)
}

// weights has the weight of each real server, by its IP address.
type weights map[string]uint32

func (r *rig) expectWeights(key ipvs.Key, want weights) {
	r.t.Helper()
	got := weights{}
	for _, server := range must(r.tap.inner.IPVS.RealServers(key)) {
		got[server.Addr.Addr().String()] = server.Weight
	}
	expect(r.t, "real servers of "+key.String(), got, want)
}

// tamper writes to IPVS behind the proxy's back.
func (r *rig) tamper(ops ...ipvs.Op) {
	r.t.Helper()
	for _, err := range r.tap.inner.IPVS.Apply(ops) {
		if err != nil {
			r.t.Fatalf("tamper with IPVS: %v", err)
		}
	}
}

// fakeHost has the node's own addresses and its health-check ports.
type fakeHost struct {
	changed wait.Signal

	mu     sync.Mutex
	addrs  []netip.Addr
	ports  fakePorts
	checks map[uint16]healthcheck.Check
}

func (h *fakeHost) Changed() <-chan struct{}  { return h.changed }
func (h *fakeHost) SetAddresses([]netip.Addr) {}

func (h *fakeHost) Addrs() []netip.Addr {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.addrs
}

// Networks has the node's primary address in a /24, and each other address alone.
func (h *fakeHost) Networks() (networks []netip.Prefix) {
	for _, addr := range h.Addrs() {
		networks = append(networks, hostPrefix(addr))
		if addr == ip(nodeIP) {
			networks = append(networks, netip.PrefixFrom(addr, 24))
		}
	}
	return networks
}

func (h *fakeHost) Set(check healthcheck.Check) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checks[check.Port] = check
}

func (h *fakeHost) Remove(port uint16) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.checks, port)
}

func (h *fakeHost) published() map[uint16]healthcheck.Check {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.checks)
}
