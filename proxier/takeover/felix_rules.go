package takeover

import (
	"cmp"
	"fmt"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Felix is Calico's agent on the node. These names are those in
// its felix/rules/rule_defs.go. Its eBPF dataplane writes none of these chains.
const (
	felixInputChain = "cali-INPUT"
	// felixIPVSChain exists only while Felix has its IPVS support on.
	felixIPVSChain = "cali-forward-check"
	// felixTable is the table of its nftables dataplane, where these chains' names have felixPrefix.
	felixTable  = "calico"
	felixPrefix = "filter-"
)

// FelixRules says which kinds of rules of Calico's Felix a node has. It can have both, since
// each IP family and each backend has rules of its own.
type FelixRules struct {
	// WithIPVS is set if some rules apply NetworkPolicy to the traffic that IPVS forwards.
	WithIPVS bool
	// WithoutIPVS is set if some rules treat the traffic that IPVS forwards as the node's own.
	WithoutIPVS bool
}

func (r *FelixRules) note(hasInputChain, hasIPVSChain bool) {
	r.WithIPVS = r.WithIPVS || hasInputChain && hasIPVSChain
	r.WithoutIPVS = r.WithoutIPVS || hasInputChain && !hasIPVSChain
}

// ReadFelixRules looks in both backends of iptables, and in Felix's own nftables table.
func ReadFelixRules(kernel *nft.Client) (FelixRules, error) {
	var found FelixRules
	for _, f := range nft.Families(true) {
		for table, prefix := range map[string]string{"filter": "", felixTable: felixPrefix} {
			input, inputErr := kernel.HasChain(f, nft.ChainID{Table: table, Name: prefix + felixInputChain})
			ipvs, ipvsErr := kernel.HasChain(f, nft.ChainID{Table: table, Name: prefix + felixIPVSChain})
			if err := cmp.Or(inputErr, ipvsErr); err != nil {
				return FelixRules{}, fmt.Errorf("look for Calico's chains in nftables family %s: %w", f, err)
			}
			found.note(input, ipvs)
		}
	}
	// The error is ignored: when the proxy starts, it already warns about any legacy table that it cannot read.
	states, _ := hostfirewall.InspectLegacy()
	for _, state := range states {
		found.note(state.Mentions(felixInputChain), state.Mentions(felixIPVSChain))
	}
	return found, nil
}
