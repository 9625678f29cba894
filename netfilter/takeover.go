package netfilter

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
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
var Yielded = DeclareSet(6, SetSpec{Name: "yielded", Key: FrontendKey})

// TakeoverRules is the Extension that leaves some frontends, or all, to kube-proxy's DNAT rules.
// The table has the set Yielded whatever Yield is.
type TakeoverRules struct{ Yield Yield }

// Needs implements Extension.
func (t TakeoverRules) Needs(nft.Family) Needs {
	return Needs{Sets: []Set{Yielded}, KubeProxyServesAll: t.Yield == YieldAll}
}

// AddChains implements Extension. The take-over has no chain of its own.
func (TakeoverRules) AddChains(*Ruleset) {}

// AddRules keeps the flows to a yielded frontend from being pinned.
func (t TakeoverRules) AddRules(r *Ruleset, at Place, c *nft.Chain) {
	if at == BeforePin && t.Yield == YieldListed {
		c.Add(r.DestinationIn(Yielded), nft.Accept)
	}
}

// TookOver reports whether the table in the kernel keeps kube-proxy's rules from all Services.
func TookOver(c *Client) (bool, error) {
	rules, err := c.PinRules()
	yields := slices.ContainsFunc(rules, func(rule nft.ListedRule) bool { return rule.LooksUp(Yielded.String()) })
	return len(rules) > 0 && !yields, err
}

// RemoveKubeProxyRules removes kube-proxy's rules from both backends, except those that a mode in keep makes.
// Our table then stops pinning flows, unless such rules are left.
func RemoveKubeProxyRules(c *Client, keep kubeproxy.Mode) error {
	keepsTable := func(f nft.Family) (bool, error) { return felixUsesNFTables(c.Kernel(), f) }
	if err := kubeproxy.RemoveRules(c.Kernel(), keep, keepsTable); err != nil {
		return err
	}
	return c.ReinstallIfNodeChanged()
}
