package netfilter

import (
	"cmp"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/internal/xtables"
)

// This file reads the rules of Felix, which is Calico's agent on the node. The names are those in
// its felix/rules/rule_defs.go. Its eBPF dataplane writes none of these chains.
const (
	felixInputChain = "cali-INPUT"
	// felixIPVSChain exists only while Felix has its IPVS support on.
	felixIPVSChain = "cali-forward-check"
	// felixTable is the table of its nftables dataplane, in which a chain's name starts with "filter-".
	felixTable = "calico"
)

// FelixRules says which kinds of rules of Calico's Felix a node has. It can have both, since
// each IP family and each backend has rules of its own.
type FelixRules struct {
	// WithIPVS is set if some apply NetworkPolicy to the traffic that IPVS forwards.
	WithIPVS bool
	// WithoutIPVS is set if some treat that traffic as the node's own.
	WithoutIPVS bool
}

func (r *FelixRules) add(hasInputChain, hasIPVSChain bool) {
	r.WithIPVS = r.WithIPVS || hasInputChain && hasIPVSChain
	r.WithoutIPVS = r.WithoutIPVS || hasInputChain && !hasIPVSChain
}

// FelixRules looks in both backends of iptables, and in Felix's own nftables table.
func (c *Client) FelixRules() (FelixRules, error) {
	var found FelixRules
	for _, f := range families(true) {
		for table, prefix := range map[string]string{"filter": "", felixTable: "filter-"} {
			input, inputErr := c.hasChain(f, chainID{table, prefix + felixInputChain})
			ipvs, ipvsErr := c.hasChain(f, chainID{table, prefix + felixIPVSChain})
			if err := cmp.Or(inputErr, ipvsErr); err != nil {
				return FelixRules{}, fmt.Errorf("look for Calico's chains in nftables family %s: %w", f, err)
			}
			found.add(input, ipvs)
		}
	}
	// The proxy warns at start of legacy tables that it cannot read.
	states, _ := xtables.Inspect()
	for _, state := range states {
		found.add(state.Mentions(felixInputChain), state.Mentions(felixIPVSChain))
	}
	return found, nil
}

func (c *Client) hasChain(f family, id chainID) (bool, error) {
	chains, err := c.namedChains(f, []chainID{id})
	return len(chains) > 0, err
}
