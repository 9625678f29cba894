package netfilter

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Differences describes how the kernel's rules differ from those that Install would write.
type Differences struct{ Missing, Surplus, Wrong []string }

// Compare is for a process that did not install the rules. It compares the
// chains, their hooks, policies and numbers of rules; only Status sees a rule that was edited.
func (c *Client) Compare(config Config) (d Differences, err error) {
	otherNAT, err := c.readOtherNAT(lookOnly)
	if err != nil {
		return Differences{}, err
	}
	for _, f := range families(config.IPv6) {
		r := &ruleset{family: f, config: config, copier: c.copier[f](), lacking: c.lacking[f](), otherNAT: otherNAT}
		table, tableErr := c.readTable(f)
		filters, filtersErr := c.readFilters(f)
		if err := cmp.Or(tableErr, filtersErr, r.findUplinks(), r.findRoutedDevices()); err != nil {
			return Differences{}, fmt.Errorf("read the rules of family %s: %w", f, err)
		}
		r.firewall = firewallOf(filters, nil)
		d.compareTable(r, table)
		for _, filter := range filters {
			d.compareFilter(filter)
		}
	}
	return d, nil
}

func (d *Differences) compareTable(r *ruleset, found foundTable) {
	table := fmt.Sprint(r.family, " ", tableName)
	chains := found.chains
	if len(chains) == 0 {
		d.Missing = append(d.Missing, "table "+table)
		return
	}
	if bigUint(found.flags)&unix.NFT_TABLE_F_DORMANT != 0 {
		d.Wrong = append(d.Wrong, "table "+table+" is dormant")
	}
	counts := map[string]int{}
	for _, rule := range found.rules {
		counts[rule.chain]++
	}

	for _, chain := range r.build() {
		name := fmt.Sprint("chain ", table, " ", chain.name)
		i := slices.IndexFunc(chains, func(found foundChain) bool { return found.name == chain.name && found.hook == chain.hook })
		if i < 0 {
			d.Missing = append(d.Missing, name)
			continue
		}
		if chains[i].drops {
			d.Wrong = append(d.Wrong, name+" has the policy drop")
		}
		d.count(name, counts[chain.name], chain)
		chains = slices.Delete(chains, i, i+1)
	}
	for _, surplus := range chains {
		d.Surplus = append(d.Surplus, fmt.Sprint("chain ", table, " ", surplus.name))
	}
}

func (d *Differences) count(name string, rules int, want *chain) {
	if rules != len(want.rules) {
		d.Wrong = append(d.Wrong, fmt.Sprintf("%s has %d rules in place of %d", name, rules, len(want.rules)))
	}
}
