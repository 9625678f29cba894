package netfilter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Differences describes how the kernel's rules differ from those that Install would write.
type Differences hostfirewall.Differences

// Compare lists how the kernel's rules differ from those for a Config. It is for a process that did not install the rules.
// It compares our main table's chains, with their hooks, policies and numbers of rules, and our rules in iptables' filter tables.
// Only Status notices a rule that was edited.
func (c *Client) Compare(config Config) (d Differences, err error) {
	otherNAT, err := c.readOtherNAT(hostfirewall.LookOnly)
	if err != nil {
		return Differences{}, err
	}
	for _, f := range nft.Families(config.IPv6) {
		r := &Ruleset{Family: f, config: config, copier: c.copier[f](), lacking: c.lacking[f](), otherNAT: otherNAT}
		table, tableErr := c.readFixedTable(f)
		firewall, firewallErr := c.firewall.Inspect(f)
		if err := cmp.Or(tableErr, firewallErr, r.findUplinks(), r.findRoutedDevices()); err != nil {
			return Differences{}, fmt.Errorf("read the rules of family %s: %w", f, err)
		}
		r.firewall = firewall.Policy
		d.compareTable(r, table)
		d.Missing = append(d.Missing, firewall.Differences.Missing...)
		d.Surplus = append(d.Surplus, firewall.Differences.Surplus...)
		d.Wrong = append(d.Wrong, firewall.Differences.Wrong...)
	}
	return d, nil
}

func (d *Differences) compareTable(r *Ruleset, found nft.ListedTable) {
	table := fmt.Sprint(r.Family, " ", TableName)
	chains := found.Chains
	if len(chains) == 0 {
		d.Missing = append(d.Missing, "table "+table)
		return
	}
	if found.Dormant() {
		d.Wrong = append(d.Wrong, "table "+table+" is dormant")
	}
	counts := map[string]int{}
	for _, rule := range found.Rules {
		counts[rule.Chain]++
	}

	for _, chain := range r.build() {
		name := fmt.Sprint("chain ", table, " ", chain.Name)
		i := slices.IndexFunc(chains, func(found nft.ListedChain) bool { return found.Name == chain.Name && found.Hook == chain.Hook })
		if i < 0 {
			d.Missing = append(d.Missing, name)
			continue
		}
		if chains[i].Drops {
			d.Wrong = append(d.Wrong, name+" has the policy drop")
		}
		d.count(name, counts[chain.Name], chain)
		chains = slices.Delete(chains, i, i+1)
	}
	for _, surplus := range chains {
		d.Surplus = append(d.Surplus, fmt.Sprint("chain ", table, " ", surplus.Name))
	}
}

func (d *Differences) count(name string, rules int, want *nft.Chain) {
	if rules != len(want.Rules) {
		d.Wrong = append(d.Wrong, fmt.Sprintf("%s has %d rules in place of %d", name, rules, len(want.Rules)))
	}
}
