package proxier

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// everyKind is a cluster that needs every kind of kernel object.
func everyKind() []change {
	return []change{
		put(svc("web", webIP, nodePort(30001), loadBalancer(publicIP, "192.168.0.0/16"), externalLocal)),
		endpoints("web", here(ready(podA)), ready(podB)),
		put(svc("dns", "fd00:96::1", over(ipvs.UDP), externalIP("2001:db8::1"))),
		put(svc("cache", "10.96.0.3", scheduledBy("sh"))),
		endpoints("dns", ready("fd00:244::1")),
		put(svc("empty", apiIP, over(ipvs.SCTP), nodePort(30002))),
	}
}

func TestExitAndRestartWriteNothing(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(everyKind()...)
		r.stop()
		expect(t, "calls at exit", r.calls(ensureCall, writeCall, sweepCall), nil)
		r.start()
		r.wait(2 * syncPeriod)
		r.expectWrites()
		r.expectAsFresh()
	})
}

func TestNothingIsWrittenBeforeTheClusterIsListed(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(everyKind()...)
		r.stop()
		r.apply(remove("web"))
		synced := make(chan struct{})
		r.launch(synced)
		r.wait(2 * syncPeriod)
		expect(t, "calls", r.calls(ensureCall, writeCall, sweepCall), nil)

		// What was read so long ago is no longer to be trusted.
		r.tamper(ipvs.Op{Verb: ipvs.DeleteVirtual, Key: keyOf(ip(apiIP), 80, ipvs.SCTP)})
		close(synced)
		r.wait(0)
		r.expectAsFresh()
	})
}

func TestUrgentServicesGoFirst(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.apply(put(svc("api", apiIP)), endpoints("api", ready(podB)), put(svc("kubernetes", webIP)), endpoints("kubernetes", ready(podA)))
		r.start()
		writes := r.calls(writeCall)
		urgentDone := slices.Index(writes, "bind 10.96.0.1")
		otherBegun := slices.Index(writes, "add 10.96.0.2,tcp:80 to ipset KUBE-CLUSTER-IP")
		if urgentDone < 0 || urgentDone > otherBegun {
			t.Errorf("default/kubernetes was not done first: %q", writes)
		}
	})
}

func TestAnUrgentServiceDoesNotBorrowAnothersAddress(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(
			put(svc("api", apiIP, externalIP(publicIP), created(1))), endpoints("api", ready(podB)),
			put(svc("kubernetes", webIP, externalIP(publicIP), created(2))), endpoints("kubernetes", ready(podA)))
		r.stop()
		r.start()
		r.expectWrites()
	})
}

func TestAnInheritedSetOfTheWrongTypeIsReplaced(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		if err := r.tap.inner.Sets.Ensure(ipset.Set{Name: "KUBE-CLUSTER-IP", Type: ipset.HashIP}); err != nil {
			t.Fatal(err)
		}
		r.startWith(everyKind()...)
		r.expectAsFresh()
	})
}

func TestTheStartWaitsWithoutWritingUntilTheKernelCanBePrepared(t *testing.T) {
	for _, call := range []string{"read ipset", "read addresses", "read virtual servers", "ensure settings", "ensure device", "ensure ipset", "install rules"} {
		t.Run(call, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				told := r.observe()
				r.apply(everyKind()...)
				r.tap.setFault(failing(call, refused))
				r.start()
				r.wait(2 * longestRetryWait)
				r.expectWrites()
				expect(t, "ready", r.proxier.Status().Ready, false)
				expect(t, "Events", told.read().problems, []metrics.Reason{metrics.NodeWriteFailed})

				r.tap.setFault(nil)
				r.wait(longestRetryWait)
				expect(t, "ready", r.proxier.Status().Ready, true)
				r.expectAsFresh()
			})
		})
	}
}

// An earlier proxy did not know the API server's address, as when the kubeconfig gave it by name.
func TestTheAPIServersAddressIsFreedBeforeTheClusterIsListed(t *testing.T) {
	for name, tc := range map[string]struct {
		server  string
		service option
		want    []string
	}{
		"bound":              {publicIP + ":6443", loadBalancer(publicIP), []string{"unbind " + publicIP}},
		"its own ClusterIP":  {webIP + ":80", loadBalancer(publicIP), nil},
		"nothing in the way": {peerIP + ":6443", externalIP(peerIP), nil},
		"steered": {peerIP + ":80", externalIP(peerIP), []string{
			"delete virtual server TCP 192.168.0.2:80", "remove element steer-to TCP 192.168.0.2:80 -> 10.96.0.1:80", "remove element steered TCP 192.168.0.2:80",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.startWith(put(svc("web", webIP, tc.service)), endpoints("web", ready(podA)))
				r.stop()
				server := netip.MustParseAddrPort(tc.server)
				r.peers = peers(ip(peerIP), server.Addr())
				r.peers.APIServer = []netip.AddrPort{server}
				synced := make(chan struct{})
				r.launch(synced)
				r.wait(5 * time.Second)
				expect(t, "writes", slices.Sorted(slices.Values(r.calls(writeCall))), tc.want)
				close(synced)
				r.wait(0)
				r.expectAsFresh()
			})
		})
	}
}

func TestUntilPeersAreKnownOnlyBoundAddressesStayBound(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, externalIP(publicIP))))
		r.stop()
		r.startWith(putPeers(cluster.Peers{}), put(svc("api", apiIP, externalIP("203.0.113.2"))))
		expect(t, "bound", r.dump().addrs, ips(webIP, apiIP, publicIP))
		r.apply(putPeers(peers(ip(publicIP))))
		expect(t, "bound", r.dump().addrs, ips(webIP, apiIP, "203.0.113.2"))
	})
}
