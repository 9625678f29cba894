package takeover

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Yield says which frontends our rules yield, that is, leave to kube-proxy's DNAT rules for as long as those rules exist.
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

// AddRules adds, under YieldListed, the rule that keeps the flows to the frontends in Yielded from being pinned.
// To pin a flow is to give it a DNAT that changes nothing, so that kube-proxy's DNAT rules cannot translate it.
func (t Rules) AddRules(r *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	if at == netfilter.BeforePin && t.Yield == YieldListed {
		c.Add(r.DestinationIn(Yielded), nft.Accept)
	}
}

// TookOver reports whether our nftables table keeps all Service traffic from kube-proxy's rules: the table pins flows now,
// and exempts no frontend. It reads only the IPv4 rules.
func TookOver(c *netfilter.Client) (bool, error) {
	rules, err := c.PinRules()
	yields := slices.ContainsFunc(rules, func(rule nft.ListedRule) bool { return rule.LooksUp(Yielded.String()) })
	return len(rules) > 0 && !yields, err
}
