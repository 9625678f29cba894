package netfilter

import "github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"

// CheckOutlierRules reports whether the kernel has all that OutlierRules and ListenToSuspects use.
// It tries the IPv4 rules only, because the IPv6 rules need no other module.
func CheckOutlierRules(c *Client) error { return c.CheckExtension(nft.IPv4, allOutlierRules{}) }

// allOutlierRules adds the chains and sets of the suspects' table to OutlierRules, so that one trial covers both.
type allOutlierRules struct{ OutlierRules }

func (all allOutlierRules) Needs(f nft.Family) Needs {
	needs := all.OutlierRules.Needs(f)
	needs.DynamicSets = append(needs.DynamicSets, suspectSets(f)...)
	return needs
}

func (allOutlierRules) AddChains(r *Ruleset) { addSuspectChains(r) }
