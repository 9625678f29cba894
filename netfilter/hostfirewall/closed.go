package hostfirewall

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// ClosedInputChains names, as "FAMILY TABLE CHAIN", other programs' chains at the input hook that drop or
// reject all that they do not accept. Requests to a Service cross them, and no accept of ours can open them.
//
// iptables' own INPUT counts only if a rule with no condition drops or rejects. Our jump to AcceptChain overrules its policy.
func ClosedInputChains(kernel *nft.Client) ([]string, error) {
	var closed []string
	for _, f := range neighbourFamilies {
		chains, err := kernel.AllChains(f)
		if err != nil {
			return nil, fmt.Errorf("list the nftables chains of family %s: %w", f, err)
		}
		for _, chain := range chains {
			isClosed, err := isClosedInput(kernel, f, chain)
			if err != nil {
				return nil, fmt.Errorf("read the nftables chain %s %s %s: %w", f, chain.Table, chain.Name, err)
			}
			if isClosed {
				closed = append(closed, fmt.Sprintf("%s %s %s", f, chain.Table, chain.Name))
			}
		}
	}
	slices.Sort(closed)
	return closed, nil
}

func isClosedInput(kernel *nft.Client, f nft.Family, chain nft.ListedChain) (bool, error) {
	if chain.Hook.Type == "" || chain.Hook.Number != *nftables.ChainHookInput {
		return false, nil
	}
	table, err := kernel.Table(f, chain.Table)
	if err != nil || table.Dormant() {
		return false, err
	}
	rules, err := kernel.Rules(f, chain.Table, "")
	if err != nil {
		return false, err
	}
	verdict := defaultVerdict(rules, chain.Name)
	isIPTables := f != nft.Inet && chain.ID() == nft.ChainID{Table: filterName, Name: Input}
	return verdict == verdictDrop || verdict == unix.NFT_RETURN && chain.Drops && !isIPTables, nil
}

// From <linux/netfilter.h>.
const (
	verdictDrop   = 0 // NF_DROP
	verdictAccept = 1 // NF_ACCEPT
)

// defaultVerdict tells what a chain does with a packet that matches no condition: it drops, accepts
// or returns. The recursion ends because the kernel allows no loop of jumps.
func defaultVerdict(rules []nft.ListedRule, chain string) int32 {
	for _, rule := range rules {
		if rule.Chain != chain {
			continue
		}
		switch verdict := unconditionalVerdict(rule); verdict {
		case verdictDrop, verdictAccept, unix.NFT_RETURN:
			return verdict
		case unix.NFT_GOTO:
			return defaultVerdict(rules, rule.Target)
		case unix.NFT_JUMP:
			if inTarget := defaultVerdict(rules, rule.Target); inTarget != unix.NFT_RETURN {
				return inTarget
			}
		}
	}
	return unix.NFT_RETURN
}

// unconditionalVerdict returns a rule's verdict, or NFT_CONTINUE if the rule has a condition or no verdict. A reject counts as a drop.
func unconditionalVerdict(rule nft.ListedRule) int32 {
	for _, e := range essentials(rule) {
		switch {
		case e.Name == "log":
		case targetName(e) == "REJECT":
			return verdictDrop
		case e.Name == "immediate":
			if code := nft.FindPath(e.Data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CODE); code != nil {
				return int32(nlsock.BigUint(code))
			}
		default:
			return unix.NFT_CONTINUE
		}
	}
	return unix.NFT_CONTINUE
}
