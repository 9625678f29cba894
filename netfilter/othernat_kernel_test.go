//go:build kernel

package netfilter

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
)

// nodePort53 is the port of the two frontends, on the node's own address.
var nodePort53 = ipvs.Key{Addr: netip.MustParseAddrPort("192.0.2.1:53"), Protocol: ipvs.UDP}

// hostPortRules are the ways in which programs send port 53 of every local address to the endpoint.
func hostPortRules() map[string]string {
	dnat := fmt.Sprint("-p udp --dport 53 -j DNAT --to-destination ", endpoint)
	const local = "-m addrtype --dst-type LOCAL"
	rules := map[string]string{
		"nft": fmt.Sprint(`nft 'add table inet portmap; add chain inet portmap hostports; add chain inet portmap out { type nat hook output priority -100; }
			add rule inet portmap out fib daddr type local jump hostports; add rule inet portmap hostports udp dport 53 dnat ip to `, endpoint, "'"),
	}
	for _, program := range []string{"iptables-nft", "iptables-legacy"} {
		nat := program + " -t nat "
		rules[program+" by a chain"] = nat + "-N HOSTPORTS; " + nat + "-A HOSTPORTS " + dnat + "; " + nat + "-A OUTPUT " + local + " -j HOSTPORTS"
		rules[program+" at once"] = nat + "-A OUTPUT " + local + " " + dnat
	}
	return rules
}

func TestHostPortRulesLeaveServicesAlone(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	const saved = "{ nft list table inet portmap || true; iptables-nft-save -t nat; iptables-legacy-save -t nat; } 2>/dev/null"
	c := withFrontends(t)
	for name, rules := range hostPortRules() {
		must(t, c.Install(testConfig))
		testutil.Run(t, rules)
		wantIntact(t, c, true, name)
		wantIntact(t, c, true, name+", once more")
		wantDifferences(t, c, false, name)
		wantFate(t, nodePort53, "the endpoint", name)
		wantFate(t, clusterIP, refusal, name)
		if text := testutil.Run(t, saved); strings.Count(text, hostfirewall.ExemptionComment) != 1 || strings.Contains(text, "KUBE") {
			t.Errorf("%s: want one exemption, and no ipset, in:\n%s", name, text)
		}
		if flows := testutil.Run(t, "conntrack -L 2>&1"); strings.Contains(flows, fmt.Sprint("mark=", hostfirewall.ExemptionTag)) {
			t.Errorf("%s: a flow has kept the tag:\n%s", name, flows)
		}

		must(t, c.Uninstall())
		if text := testutil.Run(t, saved); strings.Contains(text, hostfirewall.ExemptionComment) || !strings.Contains(text, endpoint.String()) {
			t.Errorf("%s: want the neighbour's rules and none of ours, in:\n%s", name, text)
		}
		testutil.Run(t, "nft flush ruleset; iptables-legacy -t nat -F; iptables-legacy -t nat -X")
	}
}

func TestARuleForAServiceAddressTakesEffectBehindAHostPortRule(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := withFrontends(t)
	cache := netip.AddrPortFrom(endpoint.Addr(), 5354)
	answerAs(t, "the cache", cache)
	testutil.Run(t, hostPortRules()["iptables-nft by a chain"]+
		fmt.Sprintf("; iptables-nft -t nat -A OUTPUT -d %s -p udp -j DNAT --to-destination %s", clusterIP.Addr.Addr(), cache))
	wantIntact(t, c, true, "with the two rules")
	wantFate(t, clusterIP, "the cache", "with the operator's rule")
	wantFate(t, balancer, refusal, "with no rule of the operator's")
	if flows := testutil.Run(t, "conntrack -L 2>&1"); strings.Contains(flows, fmt.Sprint("mark=", hostfirewall.ExemptionTag)) {
		t.Errorf("a flow has kept the tag:\n%s", flows)
	}
}

func TestThePinEndsWithoutTheProxy(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c := withFrontends(t)
	testutil.Run(t, fmt.Sprint("iptables -t nat -N KUBE-NODEPORTS; iptables -t nat -A OUTPUT -p udp --dport 53 -j DNAT --to-destination ", endpoint))
	wantIntact(t, c, true, "beside kube-proxy's rules")
	wantFate(t, clusterIP, refusal, "while the proxy runs")
	if set := testutil.Run(t, "nft list set ip ipvs-proxy pinned"); strings.Count(set, "expires") != len(protocols) {
		t.Errorf("want an element that expires for each protocol:\n%s", set)
	}

	const expire = "nft flush set ip ipvs-proxy pinned"
	testutil.Run(t, expire)
	c.renewPin()
	wantFate(t, clusterIP, refusal, "after a renewal")

	c.forgetInstall()
	testutil.Run(t, expire)
	wantFate(t, clusterIP, "the endpoint", "once the pin has expired")
	if rules, err := c.PinRules(); err != nil || len(rules) > 0 {
		t.Errorf("once the pin has expired: PinRules() = %v, %v", rules, err)
	}
}
