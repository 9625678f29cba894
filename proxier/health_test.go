package proxier

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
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
		expect(t, "status", r.proxier.Status(), healthcheck.Status{LastUpdated: time.Now(), Healthy: true, NodeEligible: true, Ready: true})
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
		expect(t, "status", r.proxier.Status(), healthcheck.Status{LastUpdated: time.Now(), Healthy: true, Ready: true})
	})
}

func TestAHealthCheckCountsOnlyEndpointsThatTheKernelForwardsTo(t *testing.T) {
	web := svc("web", webIP, externalLocal, nodePort(30080), loadBalancer(publicIP), func(s *cluster.Service) { s.HealthCheckPort = 31001 })
	for call, want := range map[string]int{
		"create real server 10.244.0.1:8080 of TCP 192.168.0.1:30080": 1,
		"create real server":                              0,
		"create virtual server TCP 203.0.113.1:80":        0,
		"bind " + publicIP:                                0,
		"add 30080 to ipset KUBE-NODE-PORT-LOCAL":         0,
		"create real server 10.244.0.1:8080 of TCP 10.96": 2, // outside clients do not come by the ClusterIP
	} {
		t.Run(call, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.start()
				r.tap.setFault(failing(call, refused))
				r.apply(put(web), endpoints("web", here(ready(podA)), here(ready(podB))))
				expect(t, "local endpoints", r.host.published()[31001].LocalEndpoints, want)
				r.tap.setFault(nil)
				r.wait(longestRetryWait)
				expect(t, "local endpoints after the retry", r.host.published()[31001].LocalEndpoints, 2)
			})
		})
	}
}

func TestAProxyThatHasNotSyncedSaysWhatTheKernelHolds(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.apply(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.launch(nil)
		expect(t, "on a new node", r.proxier.Status(), healthcheck.Status{Healthy: true, NodeEligible: true, NoServices: true})

		r.stop()
		r.tap.setFault(failing("create real server", refused))
		r.start()
		status := r.proxier.Status()
		expect(t, "ready and serving, with every write failing", []bool{status.Ready, !status.NoServices}, []bool{false, false})
		r.tap.setFault(nil)
		r.wait(longestRetryWait)
		status = r.proxier.Status()
		expect(t, "ready and serving", []bool{status.Ready, !status.NoServices}, []bool{true, true})

		r.stop()
		r.launch(nil)
		expect(t, "after a restart", r.proxier.Status(), healthcheck.Status{Healthy: true, NodeEligible: true})
	})
}

func TestAHealthCheckCountsADualStackPodOnce(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		web := svc("web", webIP, externalLocal, func(s *cluster.Service) {
			s.HealthCheckPort = 31001
			s.ClusterIPs = ips(webIP, "fd00:96::1")
		})
		r.startWith(put(web), endpoints("web", here(ready(podA)), here(ready("fd00:244::1"))))
		expect(t, "local endpoints", r.host.published()[31001].LocalEndpoints, 1)
	})
}

func TestAHealthCheckFailsWhileItsAddressWaitsForTheNodeWatch(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		web := svc("web", webIP, externalLocal, loadBalancer(publicIP), func(s *cluster.Service) { s.HealthCheckPort = 31001 })
		r.startWith(putPeers(cluster.Peers{}), put(web), endpoints("web", here(ready(podA))))
		expect(t, "local endpoints", r.host.published()[31001].LocalEndpoints, 0)
		r.apply(putPeers(peers()))
		expect(t, "local endpoints once it is bound", r.host.published()[31001].LocalEndpoints, 1)
	})
}

// IPVS takes no broadcast address, which any slice can name.
func TestAnEndpointThatTheKernelCallsInvalidHoldsUpNoRollOut(t *testing.T) {
	for invalid, want := range map[string]bool{podB: true, "10.244.": false} {
		onFake(t, func(t *testing.T, r *rig) {
			r.fake.invalid = invalid
			r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)), put(svc("api", apiIP)), endpoints("api", ready(podB)))
			expect(t, "ready, with "+invalid+" refused", r.proxier.Status().Ready, want)
		})
	}
}

func TestOneFailedReadDoesNotHideTheKernelsServices(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)))
		r.stop()
		r.tap.setFault(failing("read virtual servers", refused))
		r.launch(nil)
		expect(t, "no Services that it could vouch for", r.proxier.Status().NoServices, true)
		r.tap.setFault(nil)
		expect(t, "no Services", r.proxier.Status().NoServices, false)
	})
}
