package outlier

import (
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// checkRules returns an error unless the kernel has all that Rules and listenToSuspects use. It tries the IPv4 rules only,
// because the IPv6 rules need no other module.
func checkRules(c *netfilter.Client) error { return c.CheckExtension(nft.IPv4, allRules{}) }

// allRules adds the chains and sets of the suspects' table to Rules, so that one call of CheckExtension tests both.
type allRules struct{ Rules }

func (all allRules) Needs(f nft.Family) netfilter.Needs {
	needs := all.Rules.Needs(f)
	needs.DynamicSets = append(needs.DynamicSets, suspectSets(f)...)
	return needs
}

func (allRules) AddChains(r *netfilter.Ruleset) { addSuspectChains(r) }
