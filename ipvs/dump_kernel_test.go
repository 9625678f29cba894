//go:build kernel

package ipvs

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// longList takes several datagrams of the largest size.
const longList = 400

func realAt(port int) netip.AddrPort { return netip.AddrPortFrom(addr("10.244.0.5"), uint16(port)) }

// changeOnce returns a decoder that runs change while the first datagram is read.
func changeOnce[T any](decode func([]byte) (T, error), change func()) func([]byte) (T, error) {
	changed := false
	return func(payload []byte) (T, error) {
		if !changed {
			changed = true
			change()
		}
		return decode(payload)
	}
}

func TestADeletionInAnotherNamespaceHidesNoVirtualServer(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	var ops []Op
	for i := range longList {
		ip := []netip.Addr{addr("10.96.1.1"), addr("fd00::1")}[i%2]
		ops = append(ops, Op{Verb: CreateVirtual, Key: Key{Addr: netip.AddrPortFrom(ip, uint16(1+i)), Protocol: TCP}, Settings: rr})
	}
	must(t, c.Apply(ops)...)
	const other = "ipvs-dump-test"
	testutil.Run(t, "ip netns add "+other)
	defer testutil.Run(t, "ip netns delete "+other)
	flushOther := func() { testutil.Run(t, "ip netns exec "+other+" ipvsadm -C") }
	fillOther := func() {
		testutil.Run(t, fmt.Sprintf("seq -f '-A -t 10.97.0.1:%%g -s rr' 256 | ip netns exec %s ipvsadm -R", other))
	}
	var request nlsock.Batch
	begin(&request, c.family, cmdGetService, unix.NLM_F_DUMP)

	fillOther()
	plain, err := nlsock.Collect(c.nl, &request, changeOnce(decodeVirtualServer, flushOther))
	must(t, err)
	t.Logf("one dump lists %d of %d virtual servers", len(plain), longList) // all, where each namespace has its own table

	fillOther()
	whole, err := dumpWhole(c, &request, changeOnce(decodeVirtualServer, flushOther), func(s VirtualServer) Key { return s.Key })
	if err != nil || len(whole) != longList {
		t.Errorf("listed %d of %d virtual servers: %v", len(whole), longList, err)
	}
}

func TestAWriteHidesAndRepeatsNoRealServer(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	ops := []Op{{Verb: CreateVirtual, Key: web, Settings: rr}}
	for port := 1; port <= longList; port++ {
		ops = append(ops, Op{Verb: CreateReal, Key: web, Real: realAt(port)})
	}
	must(t, c.Apply(ops)...)
	request := c.requestFor(web, cmdGetDest, unix.NLM_F_DUMP)
	passing := realAt(longList + 1) // the newest, so the first of the list
	create := func() { must(t, c.Apply([]Op{{Verb: CreateReal, Key: web, Real: passing}})...) }
	remove := func() { must(t, c.Apply([]Op{{Verb: DeleteReal, Key: web, Real: passing}})...) }
	lasting := func(servers []RealServer, err error) int {
		must(t, err)
		return len(slices.DeleteFunc(servers, func(s RealServer) bool { return s.Addr == passing }))
	}

	repeated := lasting(nlsock.Collect(c.nl, request, changeOnce(decodeRealServer, create)))
	hidden := lasting(nlsock.Collect(c.nl, request, changeOnce(decodeRealServer, remove)))
	if repeated != longList+1 || hidden != longList-1 {
		t.Errorf("one dump lists %d of %d beside a creation, and %d beside a deletion: the writes came too late", repeated, longList, hidden)
	}
	for _, change := range []func(){create, remove} {
		got := lasting(dumpWhole(c, request, changeOnce(decodeRealServer, change), func(s RealServer) netip.AddrPort { return s.Addr }))
		if got != longList {
			t.Errorf("listed %d of %d real servers", got, longList)
		}
	}
}

// Some of these lengths end a list just where a datagram is full.
func TestListsOfEveryLengthAreWhole(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := open(t)
	must(t, c.Apply([]Op{{Verb: CreateVirtual, Key: web, Settings: rr}})...)
	for n := 1; n <= 180; n++ {
		must(t, c.Apply([]Op{
			{Verb: CreateVirtual, Key: Key{Addr: netip.AddrPortFrom(addr("10.96.1.1"), uint16(n)), Protocol: TCP}, Settings: rr},
			{Verb: CreateReal, Key: web, Real: realAt(n)},
		})...)
		virtual, err := c.VirtualServers()
		must(t, err)
		reals, err := c.RealServers(web)
		must(t, err)
		newestFirst := slices.IsSortedFunc(reals, func(a, b RealServer) int { return b.Addr.Compare(a.Addr) })
		if len(virtual) != n+1 || len(reals) != n || !newestFirst {
			t.Fatalf("listed %d virtual and %d real servers, want %d and %d; newest first: %t", len(virtual), len(reals), n+1, n, newestFirst)
		}
	}
}

func TestLargeTablesAreListedWhole(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	const n = 1000
	c := open(t)
	lasting := []Op{{Verb: CreateVirtual, Key: web, Settings: rr}}
	var creations, deletions []Op
	for port := 1; port <= n; port++ {
		key := Key{Addr: netip.AddrPortFrom(addr("10.96.1.1"), uint16(port)), Protocol: TCP}
		lasting = append(lasting, Op{Verb: CreateVirtual, Key: key, Settings: rr}, Op{Verb: CreateReal, Key: web, Real: realAt(port)})
		if port <= 3 {
			key.Protocol = UDP
			creations = append(creations, Op{Verb: CreateVirtual, Key: key, Settings: rr}, Op{Verb: CreateReal, Key: web, Real: realAt(n + port)})
			deletions = append(deletions, Op{Verb: DeleteVirtual, Key: key}, Op{Verb: DeleteReal, Key: web, Real: realAt(n + port)})
		}
	}
	must(t, c.Apply(lasting)...)
	stop := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				c.Apply(creations)
				c.Apply(deletions)
			}
		}
	}()
	defer func() {
		close(stop)
		<-stopped
	}()

	for range 5 {
		virtual, err := c.VirtualServers()
		must(t, err)
		reals, err := c.RealServers(web)
		must(t, err)
		virtual = slices.DeleteFunc(virtual, func(s VirtualServer) bool { return s.Key.Protocol == UDP })
		reals = slices.DeleteFunc(reals, func(s RealServer) bool { return s.Addr.Port() > n })
		if len(virtual) != n+1 || len(reals) != n {
			t.Fatalf("listed %d virtual and %d real servers, want %d and %d", len(virtual), len(reals), n+1, n)
		}
	}
}
