package netfilter

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// A flow gets one DNAT only. To pin a flow is to give it a DNAT that changes nothing, ahead of all other DNAT rules.
//
// We pin only while such rules would take a Service's traffic and cannot be changed yet: kube-proxy's during
// a take-over, and any in a table that we cannot write. A pin that outlived the proxy would also keep off a
// kube-proxy that comes back. So it holds only while the set "pinned" has elements, which expire unless we renew them.

const (
	pinLifetime = 15 * time.Second
	pinRenewal  = 5 * time.Second
)

const (
	pinChain       = "pin"
	earlyPinPrefix = "pin-"
	beforeHostPort = -115
)

// pinned holds the protocols whose flows are pinned: all three, or none.
var pinned = dynamicSet{name: "pinned", key: nftables.TypeInetProto, size: 16, timeout: pinLifetime}

var loadProtocol = clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register}}

// pins reports whether the table has the rules of this file.
func (r *ruleset) pins() bool {
	if r.otherNAT.kubeProxy {
		return r.config.Yield != YieldAll
	}
	return r.otherNAT.unexempted
}

// pinEarly makes a chain that classifies a flow ahead of all other DNAT rules.
func (r *ruleset) pinEarly(hookName string, number *nftables.ChainHook, classify func(*chain)) {
	if !r.pins() {
		return
	}
	c := r.base(earlyPinPrefix+hookName, nftables.ChainTypeNAT, number, beforeHostPort)
	c.add(pinned.lacks(loadProtocol), accept)
	if r.config.Yield == YieldListed {
		c.add(r.destinationIn(Yielded), accept)
	}
	classify(c)
}

// pinLast pins the flows that come to the end of a chain.
func (r *ruleset) pinLast(last *chain) {
	if r.pins() {
		c := r.chain(pinChain)
		c.add(r.pin())
		last.add(goTo(c.name))
	}
}

// queuePinRenewal starts the lifetime of the pin anew.
func (f family) queuePinRenewal(conn *nftables.Conn) error {
	set := pinned.in(f.table(tableName))
	conn.FlushSet(set)
	var elements []nftables.SetElement
	for _, protocol := range protocols {
		elements = append(elements, nftables.SetElement{Key: []byte{byte(protocol)}})
	}
	return conn.SetAddElements(set, elements)
}

// schedulePinRenewal keeps the pin alive for as long as the installed rules have one. The caller holds c.mu.
func (c *Client) schedulePinRenewal() {
	if c.pinTimer != nil {
		c.pinTimer.Stop()
	}
	if r := c.rulesets[ipv4]; r != nil && r.pins() {
		c.pinTimer = time.AfterFunc(pinRenewal, c.renewPin)
	}
}

// renewPin reports no error. The next renewal tries again, and the audit tells of a table that is damaged.
func (c *Client) renewPin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.reinstallIfNodeChanged() // the reason for the pin may have gone
	for f, r := range c.rulesets {
		if r.pins() {
			_ = transact(f.queuePinRenewal)
		}
	}
	c.schedulePinRenewal()
}

// TookOver reports whether our table keeps kube-proxy's rules from all Services.
func (c *Client) TookOver() (bool, error) {
	var rules []foundRule
	for _, chain := range []string{pinChain, earlyPinPrefix + "prerouting"} {
		found, err := c.rules(ipv4, tableName, chain)
		if err != nil {
			return false, fmt.Errorf("read nftables table %s %s: %w", ipv4, tableName, err)
		}
		rules = append(rules, found...)
	}
	looksUp := func(set string) bool {
		return slices.ContainsFunc(rules, func(rule foundRule) bool { return rule.looksUp(set) })
	}
	if len(rules) == 0 || looksUp(Yielded.String()) {
		return false, nil
	}
	// The releases before 0.3 pinned every flow, with no limit of time.
	if !looksUp(pinned.name) {
		return true, nil
	}
	alive, err := c.dynamicElements(ipv4, tableName, pinned)
	if err != nil {
		return false, fmt.Errorf("list set %s of table %s %s: %w", pinned.name, ipv4, tableName, err)
	}
	return len(alive) > 0, nil
}

func (r foundRule) looksUp(set string) bool {
	for _, expression := range nlsock.Attrs(r.exprs) {
		if nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME)) == "lookup" &&
			nlsock.String(findPath(expression, unix.NFTA_EXPR_DATA, unix.NFTA_LOOKUP_SET)) == set {
			return true
		}
	}
	return false
}
