package proxier

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func rootListens(protocol ipvs.Protocol, addr string) host.Listener {
	return host.Listener{Addr: netip.MustParseAddrPort(addr), Protocol: protocol}
}

func onPort(port uint16) option { return func(s *cluster.Service) { s.Ports[0].Port = port } }

func (r *rig) hasVirtualServer(key ipvs.Key) bool {
	_, exists := r.dump().reals[key]
	return exists
}

func (r *rig) setSourcePortsFrom(first uint16) {
	r.host.editPorts(func(p *fakePorts) { p.firstSourcePort = first })
}

func TestAnExternalIPLeavesADaemonItsSourcePort(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.setSourcePortsFrom(32768)
		r.host.listen(rootListens(ipvs.UDP, "0.0.0.0:51820"))
		r.startWith(put(svc("web", webIP, over(ipvs.UDP), onPort(51820), externalIP(nodeIP))))
		expect(t, "taken", r.hasVirtualServer(keyOf(ip(nodeIP), 51820, ipvs.UDP)), false)
	})
}

func TestAClientTakesNoNodePortAfterTheSourcePortsWiden(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.setSourcePortsFrom(32768)
		r.startWith(put(svc("web", webIP, over(ipvs.UDP), nodePort(31550))))
		r.setSourcePortsFrom(1024)
		r.host.listen(rootListens(ipvs.UDP, "0.0.0.0:31550"))
		r.wait(2 * daemonTick)
		r.expectWrites()
		expect(t, "reserved", r.host.readPorts().reserved, []uint16{31550})
	})
}

func TestAFailedReadOfTheListenersFreesNoPort(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.host.listen(rootListens(ipvs.TCP, "0.0.0.0:80"))
		r.startWith(put(svc("web", webIP, externalIP(nodeIP))))
		r.host.editPorts(func(p *fakePorts) { p.listErr = unix.ENOBUFS })
		r.wait(3 * daemonTick)
		r.expectWrites()
		expect(t, "warnings", r.logs.FilterMessageSnippet("Cannot read all the ports").Len(), 1)
	})
}

func TestClientSocketsCauseNoSync(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.setSourcePortsFrom(32768)
		r.startWith(put(svc("web", webIP, externalIP(nodeIP))))
		lastSync := r.proxier.Status().LastUpdated
		r.host.listen(rootListens(ipvs.UDP, "0.0.0.0:40000"))
		r.wait(2 * daemonTick)
		expect(t, "the last sync", r.proxier.Status().LastUpdated, lastSync)
	})
}

func TestPortsOnNodesAddressesAreReservedWhileAServiceHasThem(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		reserved := func() []uint16 { return r.host.readPorts().reserved }
		r.setSourcePortsFrom(1024)
		r.start()
		r.tap.setAfterWrite(func(write string) {
			if strings.HasPrefix(write, "create virtual server") && !slices.Contains(reserved(), 30080) {
				t.Errorf("%q comes before the reservation", write)
			}
		})
		r.apply(
			put(svc("web", webIP, nodePort(30080), onPort(8000), loadBalancer(publicIP))),
			put(svc("api", apiIP, onPort(9000), externalIP(nodeIP))))
		expect(t, "reserved", reserved(), []uint16{9000, 30080})

		r.apply(remove("api"))
		expect(t, "reserved without api", reserved(), []uint16{30080})
		r.stop()
		r.startWith(remove("web"))
		expect(t, "reserved after a restart without web", reserved(), nil)
	})
}

func TestAFailedReservationIsLoggedOnceAndRetried(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.setSourcePortsFrom(1024)
		r.host.editPorts(func(p *fakePorts) { p.reserveErr = unix.EROFS })
		r.startWith(put(svc("web", webIP, nodePort(30080))))
		r.wait(3 * daemonTick)
		expect(t, "ready", r.proxier.Status().Ready, true)
		expect(t, "warnings", r.logs.FilterMessageSnippet("Cannot reserve Service ports").Len(), 1)

		r.host.editPorts(func(p *fakePorts) { p.reserveErr = nil })
		r.wait(daemonTick)
		expect(t, "reserved", r.host.readPorts().reserved, []uint16{30080})
	})
}

func TestTheViewKeepsWhatTheKernelLacksAfterANodeJoins(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.lacks = "mh"
		r.fake.tunnelFault = errors.New("no ipip")
		web := svc("web", webIP, loadBalancer(publicIP), scheduledBy("mh"))
		web.Balancing.Direct = true
		r.startWith(put(web), endpoints("web", ready(podA)))

		r.apply(putPeers(peers(ip(peerIP), ip("192.168.0.3"))))

		node := must(r.proxier.ViewNode(t.Context()))
		expect(t, "mh is missing", node.MissingSchedulers.Has("mh"), true)
		expect(t, "the tunnel's fault", node.TunnelFaults.IPv4, "no ipip")
	})
}

func TestASchedulerThatIsInstalledLaterIsUsed(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.lacks = "mh"
		r.startWith(put(svc("web", webIP, scheduledBy("mh"))), endpoints("web", ready(podA)))
		r.fake.change(func() { r.fake.lacks = "" })
		r.wait(syncPeriod)
		expect(t, "scheduler", r.dump().virtuals[0].Settings.Scheduler, "mh")
	})
}

func TestASchedulerThatNoServiceWantedMeanwhileIsAskedForAgain(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.lacks = "mh"
		r.startWith(put(svc("web", webIP, scheduledBy("mh"))))
		r.apply(remove("web"))
		r.fake.change(func() { r.fake.lacks = "" })
		r.wait(syncPeriod)
		r.apply(put(svc("web", webIP, scheduledBy("mh"))))
		expect(t, "scheduler", r.dump().virtuals[0].Settings.Scheduler, "mh")
	})
}

func TestANodeThatArrivesAfterItsHostNetworkEndpointIsPlannedFor(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		const newNode = "192.168.0.3"
		hostNetwork := slice("web", ready(newNode))
		hostNetwork.Ports = []cluster.SlicePort{{Port: 80, Protocol: ipvs.TCP}}
		r.host.listen(rootListens(ipvs.TCP, "0.0.0.0:80"))
		r.startWith(put(svc("web", webIP, loadBalancer(nodeIP, "198.51.100.0/24"))), putSlice(hostNetwork))

		r.apply(putPeers(peers(ip(peerIP), ip(newNode))))

		r.expectWeights(tcp(nodeIP), weights{newNode: 1})
		expect(t, "guarded", slices.Contains(r.dump().entries, guardOf(tcp(nodeIP))), true)
	})
}
