package proxier

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// slowModprobe makes each check of a scheduler take a minute.
func (r *rig) slowModprobe() {
	check := r.checkScheduler
	r.checkScheduler = func(name string) error {
		time.Sleep(time.Minute)
		return check(name)
	}
}

func leastConnections(s *cluster.Service) { s.Balancing.Scheduler = "lc" }

func TestEndpointsChangeWhileTheProberReadsTheListeners(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.host.editPorts(func(p *fakePorts) { p.listTakes = time.Minute })
		r.wait(daemonTick + time.Second)

		r.apply(endpoints("web", ready(podA), ready(podB)))

		r.expectWeights(tcp(webIP), weights{podA: 1, podB: 1})
	})
}

func TestChangesStayInOrderWhileAModuleLoads(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.slowModprobe()
		r.startWith()

		r.apply(put(svc("api", apiIP, leastConnections)), put(svc("web", webIP)))

		expect(t, "virtual servers while the module loads", len(r.dump().virtuals), 0)
		r.wait(time.Minute)
		expect(t, "virtual servers afterwards", len(r.dump().virtuals), 2)
	})
}

func TestAChangeThatWaitsForTheProberCountsAgainstHealth(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.config.SyncPeriod = 10 * time.Second
		r.slowModprobe()
		r.startWith()

		r.apply(put(svc("api", apiIP, leastConnections)))
		r.wait(30 * time.Second)
		expect(t, "healthy while the Service waits", r.proxier.Status().Healthy, false)

		r.wait(30 * time.Second)
		expect(t, "healthy afterwards", r.proxier.Status().Healthy, true)
	})
}

func TestAMissingModuleIsAskedForOnlyWhileAServiceNeedsIt(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		var checks atomic.Int32
		check := r.checkScheduler
		r.checkScheduler = func(name string) error {
			checks.Add(1)
			return check(name)
		}
		r.fake.lacks = "lc"
		r.startWith(put(svc("api", apiIP, leastConnections)))
		r.wait(syncPeriod + time.Second)
		expect(t, "checks at the start and in one audit", checks.Load(), 2)

		r.apply(put(svc("api", apiIP)))
		r.wait(2 * syncPeriod)
		expect(t, "checks once no Service needs it", checks.Load(), 2)
	})
}

func TestAProbeThatFindsNothingNewKeepsTheNode(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		node := func() (current *plan.Node) {
			r.betweenSyncs(func() { current = r.proxier.services.node })
			return current
		}
		r.startWith(put(svc("web", webIP)))
		before := node()

		r.apply(put(svc("api", apiIP)))
		r.wait(2 * daemonTick)

		// A new Node would have features walk all peers.
		expect(t, "the Node is the same", node() == before, true)
	})
}
