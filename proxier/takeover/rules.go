package takeover

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Yield says which frontends are left to kube-proxy's DNAT rules, while there are any.
type Yield uint8

// The ways to yield.
const (
	YieldNone   Yield = iota
	YieldListed       // the frontends in the set Yielded
	YieldAll
)

// Yielded holds the frontends that kube-proxy's rules still serve under YieldListed.
var Yielded = netfilter.DeclareSet(6, netfilter.SetSpec{Name: "yielded", Key: netfilter.FrontendKey})

// Rules is the Extension that leaves some frontends, or all, to kube-proxy's DNAT rules.
// The table has the set Yielded whatever Yield is.
type Rules struct{ Yield Yield }

// Needs implements netfilter.Extension.
func (t Rules) Needs(nft.Family) netfilter.Needs {
	return netfilter.Needs{Sets: []netfilter.Set{Yielded}, KubeProxyServesAll: t.Yield == YieldAll}
}

// AddChains implements netfilter.Extension. The take-over has no chain of its own.
func (Rules) AddChains(*netfilter.Ruleset) {}

// AddRules keeps the flows to a yielded frontend from being pinned.
func (t Rules) AddRules(r *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	if at == netfilter.BeforePin && t.Yield == YieldListed {
		c.Add(r.DestinationIn(Yielded), nft.Accept)
	}
}

// TookOver reports whether the table in the kernel keeps kube-proxy's rules from all Services.
func TookOver(c *netfilter.Client) (bool, error) {
	rules, err := c.PinRules()
	yields := slices.ContainsFunc(rules, func(rule nft.ListedRule) bool { return rule.LooksUp(Yielded.String()) })
	return len(rules) > 0 && !yields, err
}
