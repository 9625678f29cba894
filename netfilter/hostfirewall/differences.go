package hostfirewall

import "fmt"

// Differences lists, as lines for an operator, how the kernel's rules differ from those that we would write.
type Differences struct{ Missing, Surplus, Wrong []string }

// damaged reports whether the table needs AcceptChain, and lacks a jump to it or has the wrong number of rules in it.
func (t filterTable) damaged() bool {
	var d Differences
	d.compareFilter(t)
	return len(d.Missing)+len(d.Wrong) > 0
}

// compareFilter adds one table's differences. It lets our jump to AcceptChain stand anywhere in its chain. The running proxy may be
// about to move the jump, or may have stopped moving it because another program keeps its own rule last (moves.go).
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
