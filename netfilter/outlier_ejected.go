package netfilter

import "github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"

// These sets hold a ClusterIP and the address of an endpoint. No rule reads them: they tell the dump what the proxy has ejected.
var (
	EndpointSilent = DeclareSet(7, SetSpec{Name: "ejected", Key: AddressPairKey})
	NodeSilent     = DeclareSet(8, SetSpec{Name: "ejected-with-node", Key: AddressPairKey})
	Dead           = DeclareSet(9, SetSpec{Name: "ejected-and-reset", Key: AddressPairKey})
)

// ejectedSets is the Extension that puts those sets in the table.
type ejectedSets struct{}

func (ejectedSets) Needs(nft.Family) Needs {
	return Needs{Sets: []Set{EndpointSilent, NodeSilent, Dead}}
}
func (ejectedSets) AddChains(*Ruleset)                   {}
func (ejectedSets) AddRules(*Ruleset, Place, *nft.Chain) {}
