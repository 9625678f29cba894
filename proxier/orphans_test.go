package proxier

import (
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestADeletedServiceLeavesNothingWhateverConnectionsRemain(t *testing.T) {
	for name, tc := range map[string]struct {
		down   bool
		change change
	}{
		"deleted":                                      {false, remove("web")},
		"deleted while down":                           {true, remove("web")},
		"re-created with another ClusterIP":            {false, put(svc("web", "10.96.0.9", recreated))},
		"re-created with another ClusterIP while down": {true, put(svc("web", "10.96.0.9", recreated))},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				r.fake.setConnections(podA, 1, 1)
				r.startWith(everyKind()...)
				if tc.down {
					r.stop()
					r.startWith(tc.change)
				} else {
					r.apply(tc.change)
				}
				r.expectWeights(tcp(webIP), nil)
				r.expectAsFresh()
			})
		})
	}
}

func TestAServiceRecreatedOnItsClusterIPInheritsNoDrains(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.fake.setConnections(podA, 1, 0)
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA), ready(podB)))
		r.apply(remove("web"), put(svc("web", webIP, recreated)), endpoints("web", ready(podB)))
		r.expectWrites("delete real server 10.244.0.1:8080 of TCP 10.96.0.1:80")
	})
}

func TestForeignVirtualServersAreLeftAlone(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.config.ExcludeCIDRs = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}
		fwmark := ipvs.Key{Addr: netip.AddrPortFrom(netip.IPv4Unspecified(), 0), Fwmark: 7}
		for _, key := range []ipvs.Key{fwmark, tcp(publicIP), tcp("198.51.100.1")} {
			r.tamper(ipvs.Op{Verb: ipvs.CreateVirtual, Key: key, Settings: ipvs.Settings{Scheduler: "rr"}})
		}
		r.start()
		r.wait(2 * syncPeriod)
		r.expectWrites("add element node-port-addresses 192.168.0.1", "delete virtual server TCP 198.51.100.1:80")

		// One that a Service wants is ours, even in an excluded range.
		r.apply(put(svc("web", webIP, externalIP(publicIP))), endpoints("web", ready(podA)))
		r.expectWeights(tcp(publicIP), weights{podA: 1})
		expect(t, "failures", r.logs.FilterMessage("A kernel call failed").Len(), 0)
	})
}
