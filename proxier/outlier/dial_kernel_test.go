//go:build kernel

package outlier

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestAProbeTellsEachICMPErrorFromAReset(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	want := map[netip.AddrPort]outcome{}
	rules := []string{"add table inet engine", "add chain inet engine in { type filter hook input priority 0; }"}
	add := func(addr, reject string, o outcome) {
		port := uint16(1000 + len(want))
		want[netip.AddrPortFrom(ip(addr), port)] = o
		rules = append(rules, fmt.Sprintf("add rule inet engine in tcp dport %d reject with %s", port, reject))
	}
	for _, code := range strings.Fields("net-unreachable host-unreachable prot-unreachable port-unreachable net-prohibited host-prohibited admin-prohibited") {
		add("192.0.2.1", "icmp type "+code, rejected)
	}
	for _, code := range strings.Fields("no-route admin-prohibited addr-unreachable port-unreachable policy-fail reject-route") {
		add("2001:db8::1", "icmpv6 type "+code, rejected)
	}
	add("192.0.2.1", "tcp reset", reset)
	add("2001:db8::1", "tcp reset", reset)
	testutil.Run(t, "ip addr add 192.0.2.1/32 dev lo; ip addr add 2001:db8::1/128 dev lo nodad; nft '"+strings.Join(rules, "\n")+"'")

	failures := make(chan string)
	for target, o := range want {
		go func() {
			failure := ""
			if got := try(t.Context(), DialTCP, target, allTries); got != o {
				failure = fmt.Sprintf("%s has the outcome %d, want %d", target, got, o)
			}
			failures <- failure
		}()
	}
	for range want {
		if failure := <-failures; failure != "" {
			t.Error(failure)
		}
	}
}
