package rules

import (
	"fmt"
	"slices"
)

// Differences describes how the kernel's rules differ from those that Install would write.
type Differences struct{ Missing, Surplus, Wrong []string }

// Compare is for a process that did not install the rules. It compares the
// chains, their hooks and the number of their rules; only Intact sees a rule that was edited.
func (c *Client) Compare(config Config) (d Differences, err error) {
	for _, f := range families(config.IPv6) {
		if err := c.compare(&d, f, (&ruleset{family: f, config: config}).build()); err != nil {
			return Differences{}, fmt.Errorf("read nftables family %s: %w", f, err)
		}
	}
	return d, nil
}

func (c *Client) compare(d *Differences, f family, want []*chain) error {
	chains, err := c.chains(f)
	if err != nil {
		return err
	}
	table := fmt.Sprint(f, " ", tableName)
	chains = slices.DeleteFunc(chains, func(found foundChain) bool { return found.table != tableName })
	if len(chains) == 0 {
		d.Missing = append(d.Missing, "table "+table)
		return nil
	}
	rules, err := c.rules(f, tableName, "")
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for _, rule := range rules {
		counts[rule.chain]++
	}

	for _, chain := range want {
		name := fmt.Sprint("chain ", table, " ", chain.name)
		i := slices.IndexFunc(chains, func(found foundChain) bool { return found.name == chain.name && found.hook == chain.hook })
		if i < 0 {
			d.Missing = append(d.Missing, name)
			continue
		}
		chains = slices.Delete(chains, i, i+1)
		if counts[chain.name] != len(chain.rules) {
			d.Wrong = append(d.Wrong, fmt.Sprintf("%s has %d rules in place of %d", name, counts[chain.name], len(chain.rules)))
		}
	}
	for _, stray := range chains {
		d.Surplus = append(d.Surplus, fmt.Sprint("chain ", table, " ", stray.name))
	}
	found, err := c.fingerprint(f)
	if found.unhooked {
		d.Missing = append(d.Missing, fmt.Sprintf("jump from table %s %s to our accepts", f, iptablesFilter))
	}
	return err
}
