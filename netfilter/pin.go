package netfilter

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A flow gets one DNAT only. To pin a flow is to give it a DNAT that changes nothing, ahead of all other DNAT rules.
//
// We pin only while other DNAT rules would translate a Service's traffic, and we cannot change them yet. These are kube-proxy's
// rules until they are removed, and hostPort rules in a table that we cannot write. A pin that outlived the proxy would also
// disable a kube-proxy that comes back. So flows are pinned only while the set "pinned" has elements, which expire unless we renew them.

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
var pinned = nft.DynamicSet{Name: "pinned", Key: nftables.TypeInetProto, Size: 16, Timeout: pinLifetime}

var loadProtocol = nft.Clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: nft.Register}}

// pins reports whether the table needs the rules that pin flows.
func (r *Ruleset) pins() bool {
	if r.otherNAT.kubeProxy {
		return !r.needs().KubeProxyServesAll
	}
	return r.otherNAT.hostPorts.Unexempted
}

// pinEarly adds a base chain that runs the rules of classify ahead of all other DNAT rules. It adds nothing unless the table pins flows.
func (r *Ruleset) pinEarly(hookName string, number *nftables.ChainHook, classify func(*nft.Chain)) {
	if !r.pins() {
		return
	}
	c := r.BaseChain(earlyPinPrefix+hookName, nftables.ChainTypeNAT, number, beforeHostPort)
	c.Add(pinned.Lacks(loadProtocol), nft.Accept)
	r.extend(BeforePin, c)
	classify(c)
}

// pinLast ends the chain last with a rule that pins the flow, if the table pins flows.
func (r *Ruleset) pinLast(last *nft.Chain) {
	if r.pins() {
		c := r.Chain(pinChain)
		c.Add(identityDNAT(r.Family))
		last.Add(nft.GoTo(c.Name))
	}
}

// queuePinRenewal queues the replacement of the elements of "pinned", which restarts their timeout.
func queuePinRenewal(f nft.Family, conn *nftables.Conn) error {
	set := pinned.In(f.Table(TableName))
	conn.FlushSet(set)
	var elements []nftables.SetElement
	for _, protocol := range protocols {
		elements = append(elements, nftables.SetElement{Key: []byte{byte(protocol)}})
	}
	return conn.SetAddElements(set, elements)
}

// schedulePinRenewal starts the timer for the next renewal if the installed rules pin flows, and otherwise stops it. The caller holds c.mu.
func (c *Client) schedulePinRenewal() {
	if c.pinTimer != nil {
		c.pinTimer.Stop()
	}
	if r := c.rulesets[nft.IPv4]; r != nil && r.pins() {
		c.pinTimer = time.AfterFunc(pinRenewal, c.renewPin)
	}
}

// renewPin runs on the timer, and renews the pin. It reports no error: the next renewal tries again, and Status tells of a damaged table.
func (c *Client) renewPin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.reinstallIfNodeChanged() // the reason for the pin may have gone
	for f, r := range c.rulesets {
		if r.pins() {
			_ = nft.Transact(func(conn *nftables.Conn) error { return queuePinRenewal(f, conn) })
		}
	}
	c.schedulePinRenewal()
}

// PinRules returns the kernel's IPv4 rules in the chains "pin" and "pin-prerouting". They include the rules at the place BeforePin.
// It returns none if no flow is pinned now, because there are no such rules or the pin has expired.
func (c *Client) PinRules() ([]nft.ListedRule, error) {
	var rules []nft.ListedRule
	for _, name := range []string{pinChain, earlyPinPrefix + "prerouting"} {
		found, err := c.kernel.Rules(nft.IPv4, TableName, name)
		if err != nil {
			return nil, fmt.Errorf("read nftables table %s %s: %w", nft.IPv4, TableName, err)
		}
		rules = append(rules, found...)
	}
	// The releases before 0.3 pinned every flow, with no limit of time.
	if !slices.ContainsFunc(rules, func(rule nft.ListedRule) bool { return rule.LooksUp(pinned.Name) }) {
		return rules, nil
	}
	alive, err := c.kernel.DynamicElements(nft.IPv4, TableName, pinned)
	if err != nil {
		return nil, fmt.Errorf("list set %s of table %s %s: %w", pinned.Name, nft.IPv4, TableName, err)
	}
	if len(alive) == 0 {
		return nil, nil
	}
	return rules, nil
}

// identityDNAT is a DNAT that changes nothing. A flow is given one DNAT only, so later
// rules, such as a hostPort's, are never asked.
func identityDNAT(f nft.Family) nft.Clause {
	return nft.Clause{f.LoadAddr(f.DestOffset), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.Number), RegAddrMin: nft.Register}}
}
