package check

import (
	"fmt"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

const routingSubject = "routing rules"

// routingRules adds findings on the ip rules that could route a Service's packets away from IPVS, because they come before
// the rule that looks up the local table for all packets. It checks IPv6 only if the node has IPv6 enabled.
//
// Rules that look up the local table, or no table, get no finding. Nor do rules that select by a nonzero fwmark, by "iif lo"
// or by "oif", unless "not" inverts the rule.
func (r *report) routingRules(kernel *node.Kernel) {
	for _, ipv6 := range []bool{false, true} {
		if ipv6 && !host.IPv6Enabled() {
			continue
		}
		found, err := kernel.Rules.RoutingRules(ipv6)
		if r.must(routingSubject, err, "") {
			r.routingRulesOf(ipv6, found)
		}
	}
}

func (r *report) routingRulesOf(ipv6 bool, found netfilter.RoutingRules) {
	family := "IPv4"
	command := "ip rule"
	module := "nft_dup_ipv4"
	if ipv6 {
		family = "IPv6"
		command = "ip -6 rule"
		module = "nft_dup_ipv6"
	}
	if len(found.Served) > 0 {
		r.ok(routingSubject, fmt.Sprintf("%s from %s is routed ahead of the local table, and reaches Services by DNAT",
			family, strings.Join(found.Served, ", ")))
	}
	if len(found.NeedDup) > 0 {
		r.warn(routingSubject, fmt.Sprintf("%s from %s is routed ahead of the local table, and cannot reach Services until you load the module %s",
			family, strings.Join(found.NeedDup, ", "), module))
	}
	for _, priority := range found.Unserved {
		r.warn(routingSubject, fmt.Sprintf(`rule %d of %q comes before the local table, so a packet that it routes never reaches IPVS; `+
			`move the rule after "lookup local", or make it match on "iif" instead of the destination`, priority, command))
	}
}
