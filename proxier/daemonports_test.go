package proxier

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestSocketsAreReadOnlyOnThePortsOfServices(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, nodePort(30080))), put(svc("api", apiIP, over(ipvs.UDP))))
		r.wait(daemonTick + time.Second)
		expect(t, "ports", r.host.readPorts().asked, []host.PortRange{{Protocol: ipvs.TCP, First: 30080, Last: 30080}})

		r.apply(put(svc("web", webIP)))
		r.wait(daemonTick)
		expect(t, "ports without a NodePort", len(r.host.readPorts().asked), 0)
	})
}

func TestPortsArePolledOnlyWhileAServiceHasOneOnTheNode(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		callsAtRest := func() int {
			r.wait(2 * daemonTick)
			before := r.host.readPorts().calls
			r.wait(10 * daemonTick)
			return r.host.readPorts().calls - before
		}
		r.startWith(put(svc("web", webIP)))
		expect(t, "calls with only a ClusterIP", callsAtRest(), 0)
		r.apply(put(svc("web", webIP, nodePort(30080))))
		expect(t, "calls with a NodePort", callsAtRest(), 20)
		r.apply(remove("web"))
		expect(t, "calls once the NodePort is gone", callsAtRest(), 0)
	})
}

func TestAServiceWithOnlyAClusterIPWaitsForNoSockets(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith()
		r.host.editPorts(func(p *fakePorts) { p.listTakes = time.Minute })

		r.apply(put(svc("web", webIP)))

		expect(t, "programmed", r.hasVirtualServer(tcp(webIP)), true)
	})
}

func TestAPortThatIsAddedDuringAProbeIsReadToo(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.host.listen(rootListens(ipvs.TCP, "0.0.0.0:22"))
		r.startWith()
		r.wait(daemonTick + time.Second)
		r.host.editPorts(func(p *fakePorts) { p.listTakes = time.Second })

		r.apply(put(svc("web", webIP, externalIP(nodeIP))))
		r.apply(put(svc("web", webIP, externalIP(nodeIP), onPort(22))))

		for range 8 {
			r.wait(time.Second / 2)
			expect(t, "taken", r.hasVirtualServer(keyOf(ip(nodeIP), 22, ipvs.TCP)), false)
		}
		expect(t, "the ClusterIP is programmed", r.hasVirtualServer(keyOf(ip(webIP), 22, ipvs.TCP)), true)
	})
}

func TestANewPortWaitsWhileTheSocketsCannotBeRead(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith()
		r.wait(daemonTick + time.Second)
		r.host.editPorts(func(p *fakePorts) { p.listErr = unix.ENOBUFS })

		r.apply(put(svc("web", webIP, externalIP(nodeIP))))
		r.wait(2 * daemonTick)
		expect(t, "the ClusterIP is programmed", r.hasVirtualServer(tcp(webIP)), true)
		expect(t, "taken", r.hasVirtualServer(tcp(nodeIP)), false)

		r.host.editPorts(func(p *fakePorts) { p.listErr = nil })
		r.wait(daemonTick)
		expect(t, "taken once the port is known to be free", r.hasVirtualServer(tcp(nodeIP)), true)
	})
}

func TestANewPortDoesNotWaitOnANodeThatCanNeverListItsSockets(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.host.editPorts(func(p *fakePorts) { p.listErr = unix.EACCES })
		r.startWith()
		r.wait(daemonTick + time.Second)

		r.apply(put(svc("web", webIP, externalIP(nodeIP))))
		expect(t, "taken", r.hasVirtualServer(tcp(nodeIP)), true)
	})
}

func TestADaemonKeepsItsPortWhenAnExternalIPBecomesANodesAddress(t *testing.T) {
	const addr = "203.0.113.77"
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, externalIP(addr))))
		r.host.listen(rootListens(ipvs.TCP, "0.0.0.0:80"))
		r.wait(daemonTick + time.Second)
		expect(t, "programmed while the address is no node's", r.hasVirtualServer(tcp(addr)), true)

		peers := cluster.Peers{Known: true, Addrs: map[netip.Addr]struct{}{ip(addr): {}}}
		r.apply(putPeers(peers))

		expect(t, "taken", r.hasVirtualServer(tcp(addr)), false)
	})
}
