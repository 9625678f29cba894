package proxier

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// These tests cover what the proxier remembers across a restart, an early write or a flush.

func TestARestartKeepsTheDrainOfSteeredConnections(t *testing.T) {
	for _, protocol := range []ipvs.Protocol{ipvs.TCP, ipvs.SCTP} {
		t.Run(protocol.String(), func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				clusterIP := keyOf(ip(webIP), 80, protocol)
				web := svc("web", webIP, over(protocol), externalIP(publicIP), externalLocal, drainFor(time.Hour))
				r.startWith(put(web), endpoints("web", ready(podA), here(ready(podB))))
				r.fake.addFlowsOf(protocol, steeredTo(podA))
				r.apply(endpoints("web", here(ready(podB))))
				r.wait(time.Minute)

				r.stop()
				r.start()

				r.wait(58 * time.Minute)
				r.expectWeights(clusterIP, weights{podA: 0, podB: 1})
				expect(t, "flows before the deadline", len(r.fake.flowsOf(protocol)), 1)
				r.wait(2 * time.Minute)
				r.expectWeights(clusterIP, weights{podB: 1})
			})
		})
	}
}

func TestFreeingTheAPIServersPortKeepsTheAuditsCount(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, externalIP(peerIP))), endpoints("web", ready(podA)))
		r.stop()
		r.peers.APIServer = []netip.AddrPort{tcp(peerIP).Addr}
		synced := make(chan struct{})
		r.launch(synced)
		r.wait(5 * time.Second)
		close(synced)

		var counted int
		r.betweenSyncs(func() { counted = r.proxier.servers.countIPv4() })
		expect(t, "IPv4 virtual servers", counted, len(r.dump().virtuals))
	})
}

// flushAndLiftGuard has the proxy notice a flush in the same sync that takes the source ranges from a Service.
func flushAndLiftGuard(r *rig) {
	r.startWith(put(svc("web", webIP, loadBalancer(publicIP, "198.51.100.0/24"))), endpoints("web", ready(podA)))
	r.apply(func(r *rig) {
		r.flushFirewall()
		r.proxier.reinstallRules()
	}, put(svc("web", webIP, loadBalancer(publicIP))))
}

func TestAGuardIsRemovedEvenIfAFlushTookItFirst(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		flushAndLiftGuard(r)
		guard := netfilter.Element{Set: netfilter.Guarded, Key: tcp(publicIP)}
		expect(t, "removed", slices.Contains(r.calls(writeCall), "remove element "+guard.String()), true)
	})
}
