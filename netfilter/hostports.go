package netfilter

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// A hostPort rule, like a port that Docker publishes, matches every local address. A Service address is
// local, so such a rule would take the Service's traffic on the same port. We put one rule ahead of it,
// the exemption, which returns for a Service's flow. If such rules have a chain of their own, as is usual,
// all other DNAT rules of that table still see the flow.
//
// The exemption names no ipset, so that a saved firewall can be loaded at boot. Our table tells it by a tag
// in the connection's mark, which is there from just before the nat chains, and only for the first packet.
// A flow in whose mark a neighbour has set any of those bits is left as it is.
const (
	exemptionTag  = 0x49500000
	exemptionMask = 0xfff00000
)

const exemptionComment = "ipvs-proxy: leave Service traffic alone"

var legacyExemption = xtables.Exemption{Mark: exemptionTag, Mask: exemptionMask, Comment: exemptionComment}

// tagForHostPorts makes the chain that tags a Service's flow, and has classify remove the tag.
func (r *ruleset) tagForHostPorts(hookName string, number *nftables.ChainHook, classify *chain) {
	if !r.otherNAT.hostPorts {
		return
	}
	tag := slices.Concat(flowTagIs(0), setFlowTag(exemptionTag), accept)
	c := r.base("tag-"+hookName, nftables.ChainTypeNAT, number, beforeDNAT)
	r.acceptOthers(c)
	r.forFrontends(c, tag)
	if r.servesLocalhost() {
		c.add(r.toLocalhostNodePort(), tag)
	}
	c.add(r.in(kubeproxy.Bound), tag)
	r.untagForHostPorts(classify)
}

// untagForHostPorts removes the tag. A flow that another's DNAT rule has taken skips
// classify, so the chains that every first packet passes afterwards remove the tag too.
func (r *ruleset) untagForHostPorts(c *chain) {
	if r.otherNAT.hostPorts {
		c.add(flowTagIs(exemptionTag), setFlowTag(0))
	}
}

func flowTagIs(tag uint32) clause  { return maskedIs(loadConnMark, exemptionMask, tag) }
func setFlowTag(tag uint32) clause { return changeConnMark(exemptionMask, tag) }

// natFamilies are the families of the tables that can hold a hostPort rule.
var natFamilies = []family{ipv4, ipv6, {nft: nftables.TableFamilyINet}}

// exemptHostPorts finds the rules that match every local address, in nftables and in the legacy backend, and puts an
// exemption ahead of each. A write that fails is no error: the table may have an owner, or the legacy backend no lock.
func (c *Client) exemptHostPorts(legacy []xtables.State, may access) (otherNAT, error) {
	var found otherNAT
	for _, f := range natFamilies {
		places, err := c.hostPortPlaces(f)
		if err != nil {
			return otherNAT{}, fmt.Errorf("look for hostPort rules in nftables: %w", err)
		}
		for _, place := range places {
			found.hostPorts = true
			if !c.exempt(f, place, may) {
				found.unexempted = true
			}
		}
	}
	needed, missing := legacyExemption.Check(legacy)
	if missing && may == writeExemptions {
		missing = legacyExemption.Ensure() != nil
	}
	found.hostPorts = found.hostPorts || needed
	found.unexempted = found.unexempted || missing
	return found, nil
}

// hostPortPlace is where an exemption belongs.
type hostPortPlace struct {
	chainID
	// before is the handle of the rule that it must precede, or 0 if it must be the chain's first.
	before uint64
}

// hostPortPlaces looks at the nat chains that can do a DNAT. If a rule there that matches every
// local address leads to another chain, the place is the start of that chain. Else it is ahead of the rule.
func (c *Client) hostPortPlaces(f family) ([]hostPortPlace, error) {
	chains, err := c.dnatChains(f)
	if err != nil {
		return nil, err
	}
	var places []hostPortPlace
	for _, chain := range chains {
		rules, err := c.rules(f, chain.table, chain.name)
		if err != nil {
			return nil, err
		}
		for _, rule := range rules {
			place := hostPortPlace{chainID: chainID{chain.table, rule.target}}
			if rule.target == "" {
				place = hostPortPlace{chainID: chain.id(), before: rule.handle}
			}
			if matchesLocalAddresses(rule.exprs) && !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
	}
	return places, nil
}

// dnatChains returns the neighbours' nat chains in the prerouting and output hooks.
func (c *Client) dnatChains(f family) ([]foundChain, error) {
	chains, err := c.allChains(f)
	return slices.DeleteFunc(chains, func(chain foundChain) bool {
		doesDNAT := chain.hook.number == *nftables.ChainHookPrerouting || chain.hook.number == *nftables.ChainHookOutput
		return chain.hook.kind != nftables.ChainTypeNAT || !doesDNAT || chain.table == tableName
	}), err
}

// exempt writes the exemption of one place if it is missing, and reports whether it is there.
func (c *Client) exempt(f family, place hostPortPlace, may access) bool {
	rules, err := c.rules(f, place.table, place.name)
	if err != nil {
		return false
	}
	ahead := rules[:min(1, len(rules))]
	if place.before != 0 {
		ahead = rules[:max(0, slices.IndexFunc(rules, func(rule foundRule) bool { return rule.handle == place.before }))]
	}
	if slices.ContainsFunc(ahead, foundRule.isExemption) {
		return true
	}
	if may == lookOnly {
		return false
	}
	table := f.table(place.table)
	err = transact(func(conn *nftables.Conn) error {
		conn.InsertRule(&nftables.Rule{
			Table: table, Chain: &nftables.Chain{Name: place.name}, Position: place.before,
			Exprs:    exemption(f, place.table),
			UserData: userdata.AppendString(nil, userdata.TypeComment, exemptionComment),
		})
		return queueExemptionRemoval(conn, table, rules) // one that stands too late
	})
	return err == nil
}

// exemption returns the rule in the form that the table's owner can print.
func exemption(f family, table string) clause {
	if table == "nat" && f.nft != nftables.TableFamilyINet {
		return slices.Concat(xtMatch("connmark", 1, legacyExemption.ConnmarkInfo()), returnVerdict)
	}
	return slices.Concat(flowTagIs(exemptionTag), returnVerdict)
}

// isExemption goes by the comment, which iptables-restore turns into a match.
func (r foundRule) isExemption() bool {
	return bytes.Contains(r.userData, []byte(exemptionComment)) || bytes.Contains(r.exprs, []byte(exemptionComment))
}

func queueExemptionRemoval(conn *nftables.Conn, table *nftables.Table, rules []foundRule) error {
	for _, rule := range rules {
		if !rule.isExemption() {
			continue
		}
		if err := conn.DelRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: rule.chain}, Handle: rule.handle}); err != nil {
			return err
		}
	}
	return nil
}

// removeExemptions removes them from nftables and from the legacy backend.
func (c *Client) removeExemptions() error {
	errs := []error{legacyExemption.Remove()}
	for _, f := range natFamilies {
		chains, err := c.dnatChains(f)
		errs = append(errs, err)
		searched := map[string]bool{}
		for _, chain := range chains {
			if searched[chain.table] {
				continue
			}
			searched[chain.table] = true
			rules, err := c.rules(f, chain.table, "")
			errs = append(errs, err, transact(func(conn *nftables.Conn) error { return queueExemptionRemoval(conn, f.table(chain.table), rules) }))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("remove our rules from the chains of hostPorts: %w", err)
	}
	return nil
}

// matchesLocalAddresses recognises "-m addrtype --dst-type LOCAL" and "fib daddr type local" among a rule's expressions.
func matchesLocalAddresses(exprs []byte) bool {
	loadedAddressType := false
	for _, expression := range nlsock.Attrs(exprs) {
		name := nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME))
		data := nlsock.Find(expression, unix.NFTA_EXPR_DATA)
		switch {
		case name == "match" && nlsock.String(nlsock.Find(data, unix.NFTA_MATCH_NAME)) == "addrtype":
			if xtables.MatchesLocalDestination(uint8(bigUint(nlsock.Find(data, unix.NFTA_MATCH_REV))), nlsock.Find(data, unix.NFTA_MATCH_INFO)) {
				return true
			}
		case name == "cmp" && loadedAddressType:
			equal := bigUint(nlsock.Find(data, unix.NFTA_CMP_OP)) == unix.NFT_CMP_EQ
			if equal && bytes.Equal(findPath(data, unix.NFTA_CMP_DATA, unix.NFTA_DATA_VALUE), native32(unix.RTN_LOCAL)) {
				return true
			}
		}
		loadedAddressType = name == "fib" && bigUint(nlsock.Find(data, unix.NFTA_FIB_RESULT)) == unix.NFT_FIB_RESULT_ADDRTYPE &&
			bigUint(nlsock.Find(data, unix.NFTA_FIB_FLAGS))&unix.NFTA_FIB_F_DADDR != 0
	}
	return false
}
