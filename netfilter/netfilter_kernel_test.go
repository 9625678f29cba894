//go:build kernel

package netfilter

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

var testConfig = Config{
	IPv6:          true,
	MasqueradeBit: 14,
	HealthzPort:   10256,
	Pods: Pods{
		CIDRs:     []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/32")},
		NodeCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")},
	},
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// installed returns a client whose rules are in the kernel.
func installed(t *testing.T) *Client {
	t.Helper()
	sets := ipset.New()
	t.Cleanup(sets.Close)
	for _, id := range kubeproxy.Sets(true) {
		must(t, sets.Ensure(id.Set()))
	}
	c := New(sets.Index)
	t.Cleanup(c.Close)
	must(t, c.Install(testConfig))
	return c
}

// audit does what the proxy does: it asks for the Status, and calls Update if that is Outdated.
func audit(c *Client) (intact bool, err error) {
	status, err := c.Status()
	if err != nil || status != Outdated {
		return status == InPlace, err
	}
	repaired, err := c.Update()
	return !repaired, err
}

func wantIntact(t *testing.T, c *Client, want bool, when string) {
	t.Helper()
	if got, err := audit(c); err != nil || got != want {
		t.Errorf("%s: audit() = %v, %v; want %v", when, got, err, want)
	}
}

func wantStatus(t *testing.T, c *Client, want Status, when string) {
	t.Helper()
	if got, err := c.Status(); err != nil || got != want {
		t.Errorf("%s: Status() = %v, %v; want %v", when, got, err, want)
	}
}

func wantDifferences(t *testing.T, c *Client, want bool, when string) {
	t.Helper()
	if d, err := c.Compare(testConfig); err != nil || (len(d.Missing)+len(d.Surplus)+len(d.Wrong) > 0) != want {
		t.Errorf("%s: Compare() = %+v, %v", when, d, err)
	}
}

func wantElements(t *testing.T, c *Client, want ...Element) {
	t.Helper()
	got, err := c.Elements(true)
	must(t, err)
	byText := func(a, b Element) int { return strings.Compare(a.String(), b.String()) }
	if !slices.Equal(slices.SortedFunc(slices.Values(got), byText), slices.SortedFunc(slices.Values(want), byText)) {
		t.Errorf("the sets hold %v, want %v", got, want)
	}
}

func tcp(addr string) ipvs.Key {
	return ipvs.Key{Addr: netip.MustParseAddrPort(addr), Protocol: ipvs.TCP}
}

func TestCheckChangesNothing(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := New(nil)
	defer c.Close()
	must(t, c.Check(), c.CheckIPv6())
	if ruleset := testutil.Run(t, "nft list ruleset"); ruleset != "" {
		t.Errorf("Check left a ruleset:\n%s", ruleset)
	}
}

func TestDamageIsNoticedAndInstallMendsIt(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "iptables -P FORWARD DROP")
	c := installed(t)
	wantIntact(t, c, true, "after Install")
	for _, damage := range []string{
		"nft flush chain ip6 ipvs-proxy steer",
		"nft insert rule ip ipvs-proxy guard-output accept",
		"nft add chain ip ipvs-proxy verdict-input '{ policy drop; }'",
		"nft add chain ip ipvs-proxy extra '{ type filter hook input priority 5; }'",
		"nft add table ip ipvs-proxy '{ flags dormant; }'",
		"nft 'delete table ip ipvs-proxy; add table ip ipvs-proxy; add set ip ipvs-proxy refused { type mark; }'",
		"nft flush ruleset",
	} {
		testutil.Run(t, damage)
		wantIntact(t, c, false, "after "+damage)
		wantDifferences(t, c, true, "after "+damage)
		must(t, c.Install(testConfig))
		wantDifferences(t, c, false, "once mended after "+damage)
		wantIntact(t, c, true, "once mended after "+damage)
		if table := testutil.Run(t, "nft list table ip ipvs-proxy"); strings.Contains(table, "extra") ||
			strings.Contains(table, "dormant") || strings.Contains(table, "policy drop") {
			t.Errorf("%s outlived Install:\n%s", damage, table)
		}
	}
}

func TestAFlushRightAfterAWriteIsNotTakenForTheRules(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	chains := (&Ruleset{Family: nft.IPv6, config: testConfig}).build()
	_, err := c.readBack(nft.IPv6, chains)
	must(t, err)
	testutil.Run(t, "nft flush ruleset")
	if _, err := c.readBack(nft.IPv6, chains); err == nil {
		t.Error("an empty ruleset passes for what was written")
	}
}

func TestNftCanListTheRules(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	installed(t)
	listed := testutil.Run(t, "nft list ruleset && nft --json list ruleset >/dev/null")
	for _, want := range []string{`goto to-cluster-ip comment "KUBE-CLUSTER-IP"`, `goto source-ranges comment "KUBE-6-LOAD-BALANCER-FW"`} {
		if !strings.Contains(listed, want) {
			t.Errorf("no rule ends in %s:\n%s", want, listed)
		}
	}
}

func TestNeighboursAreNoDamage(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "iptables -P FORWARD DROP")
	c := installed(t)
	testutil.Run(t, "iptables -N DOCKER-USER && iptables -I FORWARD -j DOCKER-USER && nft add table ip other")
	must(t, c.Add([]Element{{Set: Refused, Key: tcp("10.96.0.1:80")}})...)
	wantIntact(t, c, true, "beside a neighbour's rules")
}

func TestElements(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	refused := Element{Set: Refused, Key: tcp("[fd00:96::1]:80")}
	address := Element{Set: NodePortAddrs, Key: ipvs.Key{Addr: netip.MustParseAddrPort("192.0.2.1:0")}}
	oldTarget := Element{Set: SteerTo, Key: tcp("203.0.113.1:80"), Target: netip.MustParseAddrPort("10.96.0.1:80")}
	newTarget := Element{Set: SteerTo, Key: oldTarget.Key, Target: netip.MustParseAddrPort("10.96.0.2:81")}

	must(t, c.Add([]Element{refused, address, oldTarget})...)
	must(t, c.Install(testConfig))
	wantElements(t, c, refused, address, oldTarget)

	must(t, c.Add([]Element{refused, newTarget})...)
	must(t, c.Remove([]Element{oldTarget, address, {Set: Dropped, Key: tcp("10.96.0.9:80")}})...)
	wantElements(t, c, refused, newTarget)
	if listed := testutil.Run(t, "nft list map ip ipvs-proxy steer-to"); !strings.Contains(listed, "203.0.113.1 . tcp . 80 : 10.96.0.2 . 81") {
		t.Errorf("nft reads the map otherwise:\n%s", listed)
	}

	testutil.Run(t, "nft flush ruleset")
	wantElements(t, c)
	must(t, c.Remove([]Element{refused, newTarget})...)
	if err := c.Add([]Element{refused})[0]; err == nil || !strings.Contains(err.Error(), refused.String()) {
		t.Errorf("adding to a missing table: %v, want an error that names the element", err)
	}
}

func TestManyElements(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	var many []Element
	for i := range 3000 {
		key := tcp(fmt.Sprintf("[2001:db8::%x]:80", i))
		many = append(many, Element{Set: SteerTo, Key: key, Target: key.Addr})
	}
	must(t, c.Add(many)...)
	wantElements(t, c, many...)
	must(t, c.Remove(many[1:])...)
	wantElements(t, c, many[0])
}

func TestTheWatcherTellsOfDamageOnly(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	testutil.Run(t, "iptables -N cali-pod")
	c := installed(t)
	w, err := Watch()
	must(t, err)
	defer w.events.Close()
	// concerned reads the notifications of one transaction, which end with the new generation.
	concerned := func() (concerned bool) {
		for done := false; !done; {
			err := w.events.Receive(func(msgType uint16, payload []byte) {
				concerned = concerned || concernsUs(msgType, payload)
				done = msgType&0xff == unix.NFT_MSG_NEWGEN
			})
			if errors.Is(err, nlsock.ErrOverflow) {
				return true // as in Run: a flush of all our rules can fill the socket
			}
			must(t, err)
		}
		return concerned
	}
	must(t, c.Add([]Element{{Set: Refused, Key: tcp("10.96.0.1:80")}})...)
	if concerned() {
		t.Error("an element of ours concerns us")
	}
	for _, change := range []struct {
		line string
		want bool
	}{
		{"iptables -A cali-pod -j ACCEPT", false},
		{"nft add table ip other", false},
		{"iptables -P FORWARD DROP", true},
		{"nft flush chain ip6 ipvs-proxy steer", true},
		{"nft flush ruleset", true},
	} {
		testutil.Run(t, change.line)
		if concerned() != change.want {
			t.Errorf("%s: want concerned = %v", change.line, change.want)
		}
	}
}
