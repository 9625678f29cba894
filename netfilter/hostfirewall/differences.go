package hostfirewall

import "fmt"

// Differences lists, as lines for an operator, how the kernel's rules differ from those that we would write.
type Differences struct{ Missing, Surplus, Wrong []string }

// damaged reports whether a rule of ours that the table needs is missing or wrong.
func (t filterTable) damaged() bool {
	var d Differences
	d.compareFilter(t)
	return len(d.Missing)+len(d.Wrong) > 0
}

// compareFilter adds one table's differences. It lets our jump stand anywhere in its chain:
// the running proxy may be about to move the jump, or may have given way to a neighbour.
func (d *Differences) compareFilter(table filterTable) {
	chain := fmt.Sprint("chain ", table.name, " ", AcceptChain)
	for _, builtin := range table.Builtins() {
		switch jump := fmt.Sprint("jump from ", builtin.Name, " to ", chain); {
		case builtin.Drops() && !builtin.HasJump():
			d.Missing = append(d.Missing, jump)
		case !builtin.Drops() && builtin.HasJump():
			d.Surplus = append(d.Surplus, jump)
		}
	}
	switch {
	case table.Drops() && table.Accepts == ChainDamaged:
		d.Wrong = append(d.Wrong, chain+" has the wrong number of rules")
	case !table.Drops() && table.Accepts != ChainAbsent:
		d.Surplus = append(d.Surplus, chain)
	}
	if table.HasFormerRules {
		d.Surplus = append(d.Surplus, "an earlier release's rules in table "+table.name)
	}
}
