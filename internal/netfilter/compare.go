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
// chains, their hooks, policies and numbers of rules; only Intact sees a rule that was edited.
func (c *Client) Compare(config Config) (d Differences, err error) {
	otherNAT, err := c.readOtherNAT(lookOnly)
	if err != nil {
		return Differences{}, err
	}
	for _, f := range families(config.IPv6) {
		r := &ruleset{family: f, config: config, lacksDup: c.lacksDup[f](), lacking: c.lacking[f](), otherNAT: otherNAT}
		table, tableErr := c.readTable(f)
		filter, filterErr := c.readFilter(f)
		err := cmp.Or(tableErr, filterErr, r.findUplinks())
		if err == nil {
			d.compareTable(r, table)
			err = c.compareFilter(&d, r, filter)
		}
		if err != nil {
			return Differences{}, fmt.Errorf("read nftables family %s: %w", f, err)
		}
		d.compareLegacyInput(f)
	}
	return d, nil
}

func (d *Differences) compareTable(r *ruleset, found foundTable) {
	table, chains := fmt.Sprint(r.family, " ", tableName), found.chains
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

// compareFilter lets a jump stand anywhere: the running proxy may be waiting to move it behind a rule that keeps coming back.
func (c *Client) compareFilter(d *Differences, r *ruleset, filter filterTable) error {
	name := func(chain string) string { return fmt.Sprint("chain ", r.family, " ", iptablesFilter, " ", chain) }
	var reached []*chain
	for _, builtin := range filter.builtins() {
		if ours := r.acceptChains()[builtin.name]; builtin.hasJump(ours.name) {
			reached = append(reached, ours)
		} else {
			d.Missing = append(d.Missing, "jump to "+name(ours.name))
		}
	}
	drops, hasJump := filter.input.drops, filter.input.hasJump(clientsChain)
	d.comparePolicyJump("jump to "+name(clientsChain), drops, hasJump)
	if drops && hasJump {
		if err := r.findUplinks(); err != nil {
			return err
		}
		reached = append(reached, r.policyChains()...)
	}
	for _, want := range reached {
		rules, err := c.rules(r.family, iptablesFilter, want.name)
		if err != nil {
			return err
		}
		d.count(name(want.name), len(rules), want)
	}
	return nil
}

func (d *Differences) comparePolicyJump(name string, drops, hasJump bool) {
	switch {
	case drops && !hasJump:
		d.Missing = append(d.Missing, name)
	case !drops && hasJump:
		d.Surplus = append(d.Surplus, name)
	}
}

func (d *Differences) count(name string, rules int, want *chain) {
	if rules != len(want.rules) {
		d.Wrong = append(d.Wrong, fmt.Sprintf("%s has %d rules in place of %d", name, rules, len(want.rules)))
	}
}
