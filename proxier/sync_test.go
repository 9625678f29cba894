package proxier

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

func TestOneChangeAmongAThousandServicesCostsOneWrite(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		for i := range 1000 {
			name := fmt.Sprint("service-", i)
			r.apply(put(svc(name, fmt.Sprintf("10.96.%d.%d", i/100, 1+i%100))), endpoints(name, ready(podA)))
		}
		r.startWith()
		expect(t, "virtual servers", len(r.dump().virtuals), 1000)
		r.logs.TakeAll()

		r.apply(endpoints("service-500", ready(podA), ready(podB)))
		expect(t, "kernel calls", r.calls(readCall, ensureCall, writeCall, sweepCall),
			[]string{"create real server 10.244.0.2:8080 of TCP 10.96.5.1:80 (weight 1)"})
		syncs := r.logs.FilterMessage("Synced").All()
		expect(t, "syncs", len(syncs), 1)
		expect(t, "Services planned", fmt.Sprint(syncs[0].ContextMap()["services"]), "1")
	})
}

func TestAServiceIsAddedGuardFirstAndRemovedGuardLast(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))

		r.apply(put(svc("web", webIP, loadBalancer(publicIP, "198.51.100.0/24"))))
		r.expectWrites(
			"add 203.0.113.1,tcp:80,198.51.100.0/24 to ipset KUBE-LOAD-BALANCER-SOURCE-CIDR",
			"add 203.0.113.1,tcp:80 to ipset KUBE-LOAD-BALANCER-FW",
			"add 203.0.113.1,tcp:80 to ipset KUBE-LOAD-BALANCER",
			"add 203.0.113.1,tcp:80,203.0.113.1 to ipset KUBE-LOOP-BACK",
			"add 203.0.113.1 to ipset KUBE-IPVS-IPS",
			`create virtual server TCP 203.0.113.1:80 (scheduler "rr")`,
			"create real server 10.244.0.1:8080 of TCP 203.0.113.1:80 (weight 1)",
			"add element guarded TCP 203.0.113.1:80",
			"bind 203.0.113.1")

		r.apply(put(svc("web", webIP)))
		r.expectWrites(
			"remove element guarded TCP 203.0.113.1:80",
			"unbind 203.0.113.1",
			"delete virtual server TCP 203.0.113.1:80",
			"delete 203.0.113.1 from ipset KUBE-IPVS-IPS",
			"delete 203.0.113.1,tcp:80,203.0.113.1 from ipset KUBE-LOOP-BACK",
			"delete 203.0.113.1,tcp:80 from ipset KUBE-LOAD-BALANCER",
			"delete 203.0.113.1,tcp:80 from ipset KUBE-LOAD-BALANCER-FW",
			"delete 203.0.113.1,tcp:80,198.51.100.0/24 from ipset KUBE-LOAD-BALANCER-SOURCE-CIDR")
	})
}

func TestNewRealServersGoInBeforeOldOnesGoQuiet(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.apply(endpoints("web", ready(podB)))
		r.expectWrites(
			"create real server 10.244.0.2:8080 of TCP 10.96.0.1:80 (weight 1)",
			"update real server 10.244.0.1:8080 of TCP 10.96.0.1:80 (weight 0)")
	})
}

func TestSettingsAreUpdatedInPlace(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.apply(put(svc("web", webIP, func(s *cluster.Service) { s.AffinitySeconds = 60 })))
		r.expectWrites(`update virtual server TCP 10.96.0.1:80 (scheduler "rr", persistent 60s)`)

		r.stop()
		r.config.Scheduler = "lc"
		r.start()
		r.expectWrites(
			"bypass TCP 10.96.0.1:80 to invalid AddrPort",
			`update virtual server TCP 10.96.0.1:80 (scheduler "lc", persistent 60s)`,
			"end the bypass of TCP 10.96.0.1:80")
	})
}

func TestUDPBypassesAVirtualServerWhileItsSchedulerChanges(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("dns", webIP, over(ipvs.UDP))), endpoints("dns", ready(podA)))
		r.apply(put(svc("dns", webIP, over(ipvs.UDP), scheduledBy("lc"))))
		r.expectWrites("bypass UDP 10.96.0.1:80 to 10.244.0.1:8080", `update virtual server UDP 10.96.0.1:80 (scheduler "lc")`, "end the bypass of UDP 10.96.0.1:80")
	})
}

func TestAServiceLeavesADaemonItsPort(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		sshd := host.Listener{Addr: netip.MustParseAddrPort("0.0.0.0:80"), Protocol: ipvs.TCP}
		taken := func() bool { _, exists := r.dump().reals[tcp(nodeIP)]; return exists }
		told := r.observe()
		r.start()
		r.host.listen(sshd)
		r.apply(put(svc("web", webIP, externalIP(nodeIP))), endpoints("web", ready(podA)))
		expect(t, "taken while the daemon listens", taken(), false)
		expect(t, "Events", told.read().problems, []metrics.Reason{metrics.PortReserved})

		r.host.listen()
		r.wait(daemonTick)
		expect(t, "taken once it has stopped", taken(), true)
		r.host.listen(sshd)
		r.wait(daemonTick)
		expect(t, "taken once it is back", taken(), false)
	})
}

func TestMinSyncPeriodMergesChanges(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.config.MinSyncPeriod = time.Second
		r.startWith(put(svc("web", webIP)), endpoints("web", ready(podA)))
		r.wait(time.Minute)
		r.apply(endpoints("web", ready(podA), ready(podB)))
		r.expectWrites("create real server 10.244.0.2:8080 of TCP 10.96.0.1:80 (weight 1)")

		r.apply(endpoints("web"))
		r.apply(endpoints("web", ready(podA), ready(podB), ready(podC)))
		r.wait(time.Second - time.Millisecond)
		r.expectWrites()
		r.wait(time.Millisecond)
		r.expectWrites("create real server 10.244.0.3:8080 of TCP 10.96.0.1:80 (weight 1)")
	})
}

func TestNodePortsFollowTheNodesAddresses(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, nodePort(30001))), endpoints("web", ready(podA)))
		r.setLocalAddresses(ips("192.168.1.1"))
		r.expectWrites(
			`create virtual server TCP 192.168.1.1:30001 (scheduler "rr")`,
			"create real server 10.244.0.1:8080 of TCP 192.168.1.1:30001 (weight 1)",
			"add element node-port-addresses 192.168.1.1",
			"remove element node-port-addresses 192.168.0.1",
			"delete virtual server TCP 192.168.0.1:30001")
	})
}

func TestHealthChecksFollowLocalEndpoints(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		web := svc("web", webIP, externalLocal, func(s *cluster.Service) { s.HealthCheckPort = 31001 })
		r.startWith(put(web), endpoints("web", here(ready(podA)), here(ready(podB)), ready(podC)))
		expect(t, "check", r.host.published()[31001], healthcheck.Check{Namespace: "default", Name: "web", Port: 31001, LocalEndpoints: 2})
		r.apply(endpoints("web", here(ready(podA)), here(terminating(podB))))
		expect(t, "local endpoints", r.host.published()[31001].LocalEndpoints, 1)
		r.apply(remove("web"))
		expect(t, "checks", r.host.published(), nil)
	})
}

func TestANewSchedulerForAllHoldsNoChangeBack(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		const services = 10 * schedulersPerSync
		for i := range services {
			r.apply(put(svc(fmt.Sprint("s", i), fmt.Sprint("10.96.1.", i+1))))
		}
		r.startWith(put(svc("web", webIP)))
		r.stop()
		r.config.Scheduler = "lc"
		updated := 0
		updatedBeforeTheChange := 0
		r.tap.setAfterWrite(func(write string) {
			switch {
			case strings.HasPrefix(write, "create real server"):
				updatedBeforeTheChange = updated
			case strings.HasPrefix(write, "update virtual server"):
				updated++
				if updated == 1 {
					r.store.SetSlice(slice("web", ready(podA)))
				}
			}
		})
		r.start()
		expect(t, "updated", updated, services+1)
		expect(t, "the change went first", updatedBeforeTheChange, schedulersPerSync)
	})
}

func TestTheLogNamesTheSettingThatTellsPodsFromOthers(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.config.DetectLocal.ClusterCIDRs = nil
		r.startWith(put(svc("web", webIP, externalIP(publicIP), externalLocal)), endpoints("web", ready(podA)))
		r.expectWeights(tcp(publicIP), weights{podA: 1})
		r.apply(putNode(&cluster.Node{Zone: "west"}))
		expect(t, "warnings", r.logs.FilterMessageSnippet("set clusterCIDR").Len(), 1)

		r.apply(putNode(&cluster.Node{PodCIDRs: podRanges}))
		r.expectWeights(tcp(publicIP), weights{podA: 0})
	})
}
