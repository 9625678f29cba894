package netfilter

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

func kubeProxyChains() (ids []chainID) {
	for _, chain := range kubeproxy.FixedChains() {
		ids = append(ids, chainID{chain.Table, chain.Name})
	}
	return ids
}

func madeBy(id chainID) kubeproxy.Mode {
	return kubeproxy.MadeBy(kubeproxy.Chain{Table: id.table, Name: id.name})
}

// Leftovers returns the modes of kube-proxy whose rules are in nftables.
func (c *Client) Leftovers() (kubeproxy.Mode, error) {
	var found kubeproxy.Mode
	for _, f := range families(true) {
		chains, chainsErr := c.namedChains(f, kubeProxyChains())
		table, tableErr := c.kubeProxyTable(f)
		if err := cmp.Or(chainsErr, tableErr); err != nil {
			return 0, fmt.Errorf("read nftables family %s: %w", f, err)
		}
		if table == withKubeProxysRules {
			found |= kubeproxy.NFTablesMode
		}
		for _, chain := range chains {
			if mode := madeBy(chain.id()); mode != kubeproxy.IPVSMode|kubeproxy.IPTablesMode {
				found |= mode
			}
		}
	}
	return found, nil
}

// IPVSModeWritten reports whether kube-proxy's IPVS mode has its rules in the family of addr.
func (c *Client) IPVSModeWritten(addr netip.Addr) (bool, error) {
	from, to := kubeproxy.LastIPVSJump()
	rules, err := c.rules(familyOf(addr), from.Table, from.Name)
	return slices.ContainsFunc(rules, func(rule foundRule) bool { return rule.target == to }), err
}

// RemoveLeftovers removes the rules of kube-proxy, except those that a mode in keep makes. It leaves
// those in the legacy iptables backend if the node's lock is not mounted. Our rules then go on pinning flows.
func (c *Client) RemoveLeftovers(keep kubeproxy.Mode) error {
	if err := c.removeLeftoversFromNFTables(keep); err != nil {
		return err
	}
	err := xtables.RemoveChains(func(table, chain string) bool {
		modes := madeBy(chainID{table, chain})
		return modes != 0 && modes&keep == 0
	}, kubeproxy.MarkMasq)
	if err != nil && !xtables.IsNoLock(err) {
		return fmt.Errorf("remove kube-proxy's rules: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reinstallIfNodeChanged()
}

func (c *Client) removeLeftoversFromNFTables(keep kubeproxy.Mode) error {
	for _, f := range families(true) {
		unwanted := func(id chainID) bool {
			return id.name != kubeproxy.MarkMasq && madeBy(id) != 0 && madeBy(id)&keep == 0
		}
		err := c.removeChains(f, kubeProxyChains(), unwanted)
		if err == nil && keep&(kubeproxy.IPVSMode|kubeproxy.IPTablesMode) == 0 {
			err = c.removeIfUnused(f, chainID{"nat", kubeproxy.MarkMasq})
		}
		if err == nil && keep&kubeproxy.NFTablesMode == 0 {
			err = c.removeKubeProxyTable(f)
		}
		if err != nil {
			return fmt.Errorf("remove kube-proxy's rules from nftables family %s: %w", f, err)
		}
	}
	return nil
}
