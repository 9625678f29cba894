//go:build kernel

package outlier

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

var testConfig = netfilter.Config{IPv6: true, MasqueradeBit: 14}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// installed puts the core rules in the kernel.
func installed(t *testing.T) NFTables {
	t.Helper()
	ipsets := ipset.New()
	t.Cleanup(ipsets.Close)
	for _, id := range kubeproxy.Sets(true) {
		must(t, ipsets.Ensure(id.Set()))
	}
	c := netfilter.New(ipsets.Index)
	t.Cleanup(c.Close)
	must(t, c.Install(testConfig))
	return NFTables{c}
}

func TestOnlyASegmentThatIsNewCountsAsAnAnswer(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	connect := func(server netip.Addr) net.Conn {
		listener, err := net.Listen("tcp", netip.AddrPortFrom(server, 0).String())
		must(t, err)
		defer listener.Close()
		client, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		conn, err := listener.Accept()
		must(t, err)
		t.Cleanup(func() {
			_ = client.Close()
			_ = conn.Close()
		})
		return conn
	}
	pushing := netip.MustParseAddr("127.0.0.2")
	deaf := netip.MustParseAddr("127.0.0.3")
	pushed := connect(pushing)
	repeated := connect(deaf)
	testutil.Run(t, fmt.Sprintf(`nft 'add table ip deaf; add chain ip deaf in { type filter hook input priority 0; }
		add rule ip deaf in ip saddr %[1]s counter; add rule ip deaf in ip daddr %[1]s drop'`, deaf))
	if c.AlsoListen([]netip.Addr{pushing}) == nil {
		t.Error("AlsoListen succeeded without a table")
	}
	must(t, c.Listen([]netip.Addr{deaf}), c.AlsoListen([]netip.Addr{pushing}))

	_, err := repeated.Write([]byte("x"))
	must(t, err)
	for range 100 {
		_, err := pushed.Write([]byte("x"))
		must(t, err)
		time.Sleep(10 * time.Millisecond)
	}
	if rules := testutil.Run(t, "nft list table ip deaf"); regexp.MustCompile(`packets [01] `).MatchString(rules) {
		t.Fatalf("there was no retransmission:\n%s", rules)
	}
	answering, err := c.Answering()
	if _, pushes := answering[pushing]; err != nil || !pushes || len(answering) != 1 {
		t.Errorf("Answering() = %v, %v; want %s alone", answering, err, pushing)
	}
}

func TestAFirewallsRejectionIsNoAnswer(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	listener, err := net.Listen("tcp4", ":8080")
	must(t, err)
	defer listener.Close()
	testutil.Run(t, `nft 'add table ip engine; add chain ip engine in { type filter hook input priority 0; }
		add rule ip engine in ip daddr 127.0.0.3 reject; add rule ip engine in ip daddr 127.0.0.4 meta l4proto tcp reject with tcp reset'`)
	open := netip.MustParseAddr("127.0.0.2")
	suspects := []netip.Addr{open, netip.MustParseAddr("127.0.0.3"), netip.MustParseAddr("127.0.0.4")}
	must(t, c.Listen(suspects))
	for _, addr := range suspects {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(addr, 8080).String(), 300*time.Millisecond)
		if err == nil {
			_ = conn.Close()
		}
	}
	answering, err := c.Answering()
	if _, answers := answering[open]; err != nil || !answers || len(answering) != 1 {
		t.Errorf("Answering() = %v, %v; want %s alone", answering, err, open)
	}
}

func TestOutlierRulesLeaveNothingOnceOff(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := installed(t)
	ruleset := func() string { return testutil.Run(t, "nft --stateless list ruleset") }
	before := ruleset()
	on := testConfig
	on.Extensions = []netfilter.Extension{Rules{}}
	suspects := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fd00:244::1")}
	must(t, c.Check(), c.Rules.Install(on), c.Rules.Install(on), c.Listen(suspects), c.Listen(suspects))
	if status, err := c.Rules.Status(); err != nil || status != netfilter.InPlace {
		t.Errorf("with the rules on: Status() = %v, %v", status, err)
	}
	must(t, c.Rules.Install(testConfig), c.Listen(nil))
	if after := ruleset(); after != before {
		t.Errorf("once off, the rules are\n%s\nwant\n%s", after, before)
	}

	must(t, c.Rules.Install(on), c.Listen(suspects), c.Rules.Uninstall(), New(Options{Traffic: c}).CleanUp())
	if left := ruleset(); strings.Contains(left, netfilter.TableName) {
		t.Errorf("the clean-up leaves\n%s", left)
	}
}
