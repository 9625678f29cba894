package proxier

import (
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// everyKind is a cluster that needs every kind of kernel object.
func everyKind() []change {
	return []change{
		put(svc("web", webIP, nodePort(30001), loadBalancer(publicIP, "192.168.0.0/16"), externalLocal)),
		endpoints("web", here(ready(podA)), ready(podB)),
		put(svc("dns", "fd00:96::1", over(ipvs.UDP), externalIP("2001:db8::1"))),
		endpoints("dns", ready("fd00:244::1")),
		put(svc("empty", apiIP, over(ipvs.SCTP), nodePort(30002))),
	}
}

func TestExitAndRestartWriteNothing(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(everyKind()...)
		r.stop()
		expect(t, "calls at exit", r.calls(groundCall, writeCall, sweepCall), nil)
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
		expect(t, "calls", r.calls(groundCall, writeCall, sweepCall), nil)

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
		urgentDone, otherBegun := slices.Index(writes, "bind 10.96.0.1"), slices.Index(writes, "add 10.96.0.2,tcp:80 to ipset KUBE-CLUSTER-IP")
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

func TestStartFailsWithoutWritingIfTheKernelCannotBePrepared(t *testing.T) {
	for _, call := range []string{"read ipset", "read addresses", "read virtual servers", "ensure settings", "ensure device", "ensure ipset", "install rules"} {
		t.Run(call, func(t *testing.T) {
			onFake(t, func(t *testing.T, r *rig) {
				r.apply(everyKind()...)
				r.tap.setFault(failing(call, refused))
				synced := make(chan struct{})
				close(synced)
				r.launch(synced)
				time.AfterFunc(time.Second, r.cancel)
				r.proxier = nil
				if err := <-r.done; !errors.Is(err, unix.ENOMEM) {
					t.Errorf("Run returned %v, want the kernel's error", err)
				}
				r.expectWrites()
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
