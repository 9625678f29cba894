package netfilter

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// ClosedInputChains names, as "FAMILY TABLE CHAIN", the neighbours' chains at the input hook that drop or
// reject all that they do not accept. Requests to a Service cross them, and no accept of ours can open them.
//
// iptables' own INPUT counts only if a rule closes it: our accepts overrule its policy.
func (c *Client) ClosedInputChains() ([]string, error) {
	var closed []string
	for name, f := range map[string]family{"ip": ipv4, "ip6": ipv6, "inet": {nft: nftables.TableFamilyINet}} {
		chains, err := c.allChains(f)
		if err != nil {
			return nil, fmt.Errorf("list the nftables chains of family %s: %w", name, err)
		}
		for _, chain := range chains {
			isClosed, err := c.isClosedInput(f, chain)
			if err != nil {
				return nil, fmt.Errorf("read the nftables chain %s %s %s: %w", name, chain.table, chain.name, err)
			}
			if isClosed {
				closed = append(closed, fmt.Sprintf("%s %s %s", name, chain.table, chain.name))
			}
		}
	}
	slices.Sort(closed)
	return closed, nil
}

func (c *Client) isClosedInput(f family, chain foundChain) (bool, error) {
	if chain.hook.kind == "" || chain.hook.number != *nftables.ChainHookInput {
		return false, nil
	}
	table, err := c.tableAttrs(f, chain.table)
	if err != nil || bigUint(nlsock.Find(table, unix.NFTA_TABLE_FLAGS))&unix.NFT_TABLE_F_DORMANT != 0 {
		return false, err
	}
	rules, err := c.rules(f, chain.table, "")
	if err != nil {
		return false, err
	}
	verdict := defaultVerdict(rules, chain.name)
	isIPTables := f.nft != nftables.TableFamilyINet && chain.id() == chainID{iptablesFilter, xtables.Input}
	return verdict == verdictDrop || verdict == unix.NFT_RETURN && chain.drops && !isIPTables, nil
}

// From <linux/netfilter.h>.
const (
	verdictDrop   = 0 // NF_DROP
	verdictAccept = 1 // NF_ACCEPT
)

// defaultVerdict tells what a chain does with a packet that matches no condition: it drops, accepts
// or returns. The recursion ends because the kernel allows no loop of jumps.
func defaultVerdict(rules []foundRule, chain string) int32 {
	for _, rule := range rules {
		if rule.chain != chain {
			continue
		}
		switch verdict := unconditionalVerdict(rule); verdict {
		case verdictDrop, verdictAccept, unix.NFT_RETURN:
			return verdict
		case unix.NFT_GOTO:
			return defaultVerdict(rules, rule.target)
		case unix.NFT_JUMP:
			if inTarget := defaultVerdict(rules, rule.target); inTarget != unix.NFT_RETURN {
				return inTarget
			}
		}
	}
	return unix.NFT_RETURN
}

// unconditionalVerdict returns NFT_CONTINUE for a rule that has a condition. A reject counts as a drop.
func unconditionalVerdict(rule foundRule) int32 {
	for _, expression := range nlsock.Attrs(rule.exprs) {
		data := nlsock.Find(expression, unix.NFTA_EXPR_DATA)
		switch name := nlsock.String(nlsock.Find(expression, unix.NFTA_EXPR_NAME)); {
		case name == "counter", name == "log":
		case name == "match" && nlsock.String(nlsock.Find(data, unix.NFTA_MATCH_NAME)) == "comment":
		case name == "reject", name == "target" && nlsock.String(nlsock.Find(data, unix.NFTA_TARGET_NAME)) == "REJECT":
			return verdictDrop
		case name == "immediate":
			if code := findPath(data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CODE); code != nil {
				return int32(bigUint(code))
			}
		default:
			return unix.NFT_CONTINUE
		}
	}
	return unix.NFT_CONTINUE
}
