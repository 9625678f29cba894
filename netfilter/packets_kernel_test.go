//go:build kernel

package netfilter

import (
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

// These tests send the node's own datagrams through the rules, with no virtual server behind them.

var (
	clusterIP = ipvs.Key{Addr: netip.MustParseAddrPort("10.96.0.1:53"), Protocol: ipvs.UDP}
	balancer  = ipvs.Key{Addr: netip.MustParseAddrPort("203.0.113.1:53"), Protocol: ipvs.UDP}
	endpoint  = netip.MustParseAddrPort("192.0.2.1:5353")
)

// What can become of a datagram, other than an answer.
const (
	refusal = "a refusal"
	stopped = "a drop"
)

// withFrontends installs the rules, with the two frontends and an endpoint that answers with its name.
func withFrontends(t *testing.T) *Client {
	t.Helper()
	c := installed(t)
	testutil.Run(t, "for a in 192.0.2.1 10.96.0.1 203.0.113.1; do ip address add $a dev lo; done")
	setEntry(t, kubeproxy.ClusterIP, clusterIP, true)
	setEntry(t, kubeproxy.LoadBalancer, balancer, true)
	answerAs(t, "the endpoint", endpoint)
	return c
}

func setEntry(t *testing.T, kind kubeproxy.SetKind, key ipvs.Key, present bool) {
	t.Helper()
	sets := ipset.New()
	entry := kubeproxy.EntryFor(kind, key)
	defer sets.Close()
	if kind == kubeproxy.Hairpin {
		entry.Entry.Source = netip.PrefixFrom(key.Addr.Addr(), 32)
	}
	must(t, sets.Apply([]ipset.Op{{Set: entry.Set.Set(), Entry: entry.Entry, Delete: !present}})...)
}

func answerAs(t *testing.T, name string, addr netip.AddrPort) {
	t.Helper()
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(addr))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for {
			_, client, err := conn.ReadFromUDPAddrPort(make([]byte, 1))
			if err != nil {
				return
			}
			_, _ = conn.WriteToUDPAddrPort([]byte(name), client) // a loss shows at the client
		}
	}()
}

var lastSourcePort = 10000

// fate sends the first datagram of a new flow.
func fate(key ipvs.Key) string {
	lastSourcePort++
	conn, err := net.DialUDP("udp4", &net.UDPAddr{Port: lastSourcePort}, net.UDPAddrFromAddrPort(key.Addr))
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	answer := make([]byte, 64)
	n := 0
	if _, err = conn.Write([]byte{0}); err == nil {
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // fails only once closed
		n, err = conn.Read(answer)
	}
	switch {
	case errors.Is(err, syscall.EPERM):
		return stopped
	case errors.Is(err, syscall.ECONNREFUSED):
		return refusal
	case err != nil:
		return err.Error()
	}
	return string(answer[:n])
}

func wantFate(t *testing.T, key ipvs.Key, want, when string) {
	t.Helper()
	if got := fate(key); got != want {
		t.Errorf("%s: %s got %s, want %s", when, key, got, want)
	}
}

func TestWhatIPVSLeavesAloneReachesNoDaemon(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	withFrontends(t)
	answerAs(t, "a daemon", balancer.Addr)
	wantFate(t, balancer, refusal, "without a virtual server")
	setEntry(t, kubeproxy.Hairpin, balancer, true)
	wantFate(t, balancer, "a daemon", "as a host-network endpoint")
}

func TestBypass(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := withFrontends(t)
	steering := []Element{{Set: Steered, Key: balancer}, {Set: SteerTo, Key: balancer, Target: clusterIP.Addr}}
	must(t, c.Add(steering)...)
	wantBoth := func(want, when string) {
		t.Helper()
		wantFate(t, clusterIP, want, when)
		wantFate(t, balancer, want, when)
	}
	must(t, c.Bypass(clusterIP, netip.AddrPort{}))
	wantBoth(stopped, "without an endpoint")
	must(t, c.Bypass(clusterIP, endpoint), c.EndBypass(balancer))
	wantBoth("the endpoint", "with an endpoint")
	wantElements(t, c, steering...)
	must(t, c.EndBypass(clusterIP))
	wantBoth(refusal, "after EndBypass")

	setEntry(t, kubeproxy.Guarded, balancer, true)
	must(t, c.Bypass(clusterIP, endpoint))
	wantFate(t, balancer, stopped, "behind a guard")
	setEntry(t, kubeproxy.Guarded, balancer, false)
	time.Sleep(bypassLimit + 100*time.Millisecond)
	wantBoth(refusal, "when EndBypass never came")
	must(t, c.EndBypass(clusterIP))
}

func TestElementsLapseWithTheirMarker(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := withFrontends(t)
	for _, set := range []Set{Refused, Dropped, Guarded} {
		elements := []Element{{Set: set, Key: balancer}}
		must(t, c.Add(elements)...)
		setEntry(t, kubeproxy.Hairpin, balancer, true)
		wantFate(t, balancer, stopped, set.String()) // a sender learns nothing more from a refusal by its own rules
		setEntry(t, kubeproxy.Hairpin, balancer, false)
		wantFate(t, balancer, refusal, set.String()+" without the marker")
		must(t, c.Remove(elements)...)
	}
}

func TestTheGuardOutlivesFlushes(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := withFrontends(t)
	answerAs(t, "a daemon", balancer.Addr)
	canOwn := exec.Command("nft", "add table ip probe { flags owner; }").Run() == nil
	wantOwned := func(want bool, when string) {
		t.Helper()
		if tables := testutil.Run(t, "nft list ruleset >/dev/null; nft list tables"); strings.Contains(tables, ownedTableName) != (want && canOwn) {
			t.Errorf("%s, the tables are:\n%s", when, tables)
		}
	}
	wantOwned(false, "without a guard")
	guards := []Element{{Set: Guarded, Key: balancer}, {Set: Guarded, Key: clusterIP}}
	must(t, c.Add(guards[1:])...)
	must(t, c.Add(guards)...)
	must(t, c.Remove(guards[1:])...)
	testutil.Run(t, "ipset flush")
	wantFate(t, balancer, stopped, "after ipset flush")
	wantFate(t, clusterIP, refusal, "once its guard is removed")

	c.Close()
	wantOwned(false, "after Close")
	testutil.Run(t, "nft add table ip "+ownedTableName)
	c = installed(t)
	testutil.Run(t, "nft flush ruleset")
	wantOwned(true, "after a restart and a flush")
	if canOwn {
		wantFate(t, balancer, stopped, "after both flushes")
	}
	must(t, c.Install(testConfig))
	wantIntact(t, c, true, "after the repair")
	must(t, c.Remove(guards)...)
	wantOwned(false, "without the last guard")
	wantFate(t, balancer, "a daemon", "without the last guard")
}
