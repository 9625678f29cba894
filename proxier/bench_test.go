package proxier

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func readyEndpoints(n int) []cluster.Endpoint {
	all := make([]cluster.Endpoint, n)
	for i := range all {
		all[i] = ready(fmt.Sprintf("10.244.%d.%d", i/250, 1+i%250))
	}
	return all
}

// syncedProxier returns a proxier that has synced Services s0, s1… to a fake kernel.
// Nothing of it runs in the background.
func syncedProxier(tb testing.TB, services, endpoints int) *Proxier {
	tb.Helper()
	r := newFakeRig(tb)
	r.store.SetNode(r.node)
	for i := range services {
		name := fmt.Sprint("s", i)
		r.store.SetService(svc(name, fmt.Sprintf("10.96.%d.%d", i/250, 1+i%250)))
		r.store.SetSlice(slice(name, readyEndpoints(endpoints)...))
	}
	kernel := r.fake.kernel()
	kernel.Local = r.host
	kernel.Settings = r.tap
	p := New(Options{Config: &r.config, IPv6: true, Store: r.store, Kernel: kernel, Prober: r.newProber(zap.NewNop()), Features: r.newFeatures(),
		Ports: r.host, Checks: r.host, Log: zap.NewNop()})
	if err := p.syncOnce(tb.Context()); err != nil {
		tb.Fatal(err)
	}
	return p
}

// flipOneEndpoint returns a function that takes one endpoint of s0 out of service, or back in, and syncs.
func flipOneEndpoint(p *Proxier, endpoints int) func() *round {
	unready := readyEndpoints(endpoints)
	unready[0].Ready = false
	unready[0].Serving = false
	versions := [2]*cluster.Slice{slice("s0", unready...), slice("s0", readyEndpoints(endpoints)...)}
	return func() *round {
		p.store.SetSlice(versions[0])
		versions[0], versions[1] = versions[1], versions[0]
		return p.sync(func(r *round) { p.planChanges(r, p.store.Take()) })
	}
}

// BenchmarkChange covers the store, the plan, the diff and a fake write.
func BenchmarkChange(b *testing.B) {
	for _, size := range []struct{ services, endpoints int }{{100, 5}, {10000, 5}, {1, 5000}} {
		b.Run(fmt.Sprintf("services=%d/endpoints=%d", size.services, size.endpoints), func(b *testing.B) {
			flip := flipOneEndpoint(syncedProxier(b, size.services, size.endpoints), size.endpoints)
			b.ReportAllocs()
			for b.Loop() {
				flip()
			}
		})
	}
}

// BenchmarkDiff is the diff of a virtual server that is in step.
func BenchmarkDiff(b *testing.B) {
	for _, endpoints := range []int{5, 5000} {
		b.Run(fmt.Sprint("endpoints=", endpoints), func(b *testing.B) {
			server := syncedProxier(b, 1, endpoints).servers.byKey[keyOf(netip.MustParseAddr("10.96.0.1"), 80, ipvs.TCP)]
			now := time.Now()
			cfg := &config.Config{NodeName: thisNode}
			b.ReportAllocs()
			for b.Loop() {
				server.advanceReals(nil, now, drainTimeout)
				if ops := server.drainOps(server.chosenOps(nil, cfg), now); len(ops) != 0 {
					b.Fatal(ops)
				}
			}
		})
	}
}

func TestAChangeWritesAndAllocatesTheSameInALargeClusterOrService(t *testing.T) {
	cost := func(services, endpoints int) float64 {
		flip := flipOneEndpoint(syncedProxier(t, services, endpoints), endpoints)
		return testing.AllocsPerRun(20, func() {
			if r := flip(); len(r.Planned) != 1 || r.totalWrites() != 1 {
				t.Fatalf("%d Services planned and %d writes, want one of each", len(r.Planned), r.totalWrites())
			}
		})
	}
	// The slack is for maps that happen to grow, and for the race detector.
	small := cost(100, 5)
	cluster := cost(5000, 5)
	service := cost(1, 5000)
	if cluster > 1.5*small || service > 1.5*small {
		t.Errorf("allocations for a change: %v at 100 Services, %v at 5,000, %v in a Service of 5,000 endpoints", small, cluster, service)
	}
}
