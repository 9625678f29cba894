package netfilter

import "github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"

// InputChains returns iptables' INPUT chain in nftables, for each family.
func (c *Client) InputChains() ([]xtables.Builtin, error) {
	var chains []xtables.Builtin
	for _, f := range families(true) {
		found, err := c.readFilter(f)
		if err != nil {
			return nil, err
		}
		chains = append(chains, found.Input)
	}
	return chains, nil
}
