package nodeselector

import (
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

var (
	// Unexposed holds the frontends that only pods and nodes may reach on this node.
	Unexposed = netfilter.DeclareSet(40, netfilter.SetSpec{Name: "unexposed", Key: netfilter.FrontendKey, Closes: true})
	// Inside holds the addresses of the nodes and the ranges of the pods.
	Inside = netfilter.DeclareSet(41, netfilter.SetSpec{Name: "inside", Key: netfilter.SourceRangeKey, Closes: true})
)

// rules is the feature's netfilter.Extension.
type rules struct{ plan.PerFamily[familyRules] }

type familyRules struct {
	on     bool
	inside netfilter.PrefixLengths // of the set Inside
}

func (all rules) of(f nft.Family) familyRules { return *all.Of(f == nft.IPv6) }

func (all rules) Needs(f nft.Family) netfilter.Needs {
	if !all.of(f).on {
		return netfilter.Needs{}
	}
	return netfilter.Needs{Sets: []netfilter.Set{Unexposed, Inside}}
}

func (rules) AddChains(*netfilter.Ruleset) {}

func (all rules) AddRules(r *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	own := all.of(r.Family)
	if !own.on || at != netfilter.GuardFromNetwork {
		return
	}
	check := r.Chain("node-selector")
	check.Add(nft.CameIn("lo", false), nft.Return)
	for _, inside := range append(r.FromInside(), r.SourceInSet(Inside, own.inside)...) {
		check.Add(inside, nft.Return)
	}
	// Under direct server return, a selected node sends an outside client's packets by tunnel to this node's endpoints.
	check.Add(r.ReachesClassify(), r.DropAs(netfilter.NodeSelector))

	c.Add(r.DestinationIn(Unexposed), nft.Jump(r.UnlessLifted(check).Name))
}
