//go:build kernel

package netfilter

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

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
	must(t, c.Listen([]netip.Addr{pushing, deaf}))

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
	Ruleset := func() string { return testutil.Run(t, "nft --stateless list ruleset") }
	before := Ruleset()
	on := testConfig
	on.NoteUnanswered = true
	suspects := []netip.Addr{endpoint.Addr(), netip.MustParseAddr("fd00:244::1")}
	must(t, c.CheckOutlierDetection(), c.Install(on), c.Install(on), c.Listen(suspects), c.Listen(suspects))
	wantIntact(t, c, true, "with the rules on")
	must(t, c.Install(testConfig), c.Listen(nil))
	if after := Ruleset(); after != before {
		t.Errorf("once off, the rules are\n%s\nwant\n%s", after, before)
	}

	must(t, c.Install(on), c.Listen(suspects), c.Uninstall())
	if left := Ruleset(); strings.Contains(left, TableName) {
		t.Errorf("Uninstall leaves\n%s", left)
	}
}
