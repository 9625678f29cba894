package proxier

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
)

func (r *rig) expectUnhealthyAfterTwoPeriods() {
	r.t.Helper()
	r.wait(2*r.config.SyncPeriod - time.Millisecond)
	expect(r.t, "healthy just before", r.proxier.Status().Healthy, true)
	r.wait(time.Millisecond)
	expect(r.t, "healthy", r.proxier.Status().Healthy, false)
}

func TestOneFailingServiceLeavesTheProxyHealthy(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.start()
		r.tap.setFault(failing("create virtual server", refused))
		r.apply(put(svc("web", webIP)))
		r.wait(3 * syncPeriod)
		expect(t, "status", r.proxier.Status(), healthcheck.Status{LastUpdated: time.Now(), Healthy: true, NodeEligible: true})
	})
}

func TestAChangeThatWaitsTooLongMakesTheProxyUnhealthy(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.config.MinSyncPeriod = 3 * syncPeriod
		r.start()
		r.apply(put(svc("web", webIP)))
		r.apply(put(svc("api", apiIP)))
		r.expectUnhealthyAfterTwoPeriods()
		r.wait(syncPeriod)
		expect(t, "healthy again", r.proxier.Status().Healthy, true)
	})
}

func TestRulesThatCannotBeInstalledMakeTheProxyUnhealthy(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.config.DetectLocal.Mode = config.NodeCIDR
		r.start()
		r.tap.setFault(failing("install rules", refused))
		r.apply(putNode(&cluster.Node{PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")}}))
		r.expectUnhealthyAfterTwoPeriods()
		r.tap.setFault(nil)
		r.wait(longestRetryWait)
		expect(t, "healthy again", r.proxier.Status().Healthy, true)
	})
}

func TestALeavingNodeIsNotEligible(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.start()
		r.apply(putNode(&cluster.Node{Leaving: true}))
		expect(t, "status", r.proxier.Status(), healthcheck.Status{LastUpdated: time.Now(), Healthy: true})
	})
}
