package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// This file keeps our accepts in iptables' filter tables, in both backends. acceptmark.go decides which packets they accept.

// filterTable is one family's filter table in one backend.
type filterTable struct {
	xtables.Filter
	name      string // for messages
	write     func() error
	lockError func() error
}

func (c *Client) readFilters(f family) ([]filterTable, error) {
	inNFTables, nftablesErr := c.readFilter(f)
	legacy, legacyErr := xtables.ReadFilter(f == ipv6)
	return []filterTable{
		{inNFTables.Filter, fmt.Sprint(f, " ", iptablesFilter), func() error { return c.writeFilter(f) }, func() error { return nil }},
		{legacy, fmt.Sprint("legacy ", f, " ", iptablesFilter), func() error { return xtables.WriteAccepts(f == ipv6) }, func() error { return xtables.LockError(f == ipv6) }},
	}, cmp.Or(nftablesErr, legacyErr)
}

func firewallOf(tables []filterTable, moved moves) firewall {
	var found firewall
	for _, table := range tables {
		found.inputDrops = found.inputDrops || table.Input.Drops()
		found.forwardDrops = found.forwardDrops || table.Forward.Drops()
		found.forwardContested = found.forwardContested || slices.ContainsFunc(table.Forward.Rules, moved.insists)
	}
	return found
}

// updateFirewall keeps our accepts in their place, and the rules in step with the policies. It reports a
// repair only if something of ours was missing: a neighbour's new rule or policy is no damage. The caller holds c.mu.
func (c *Client) updateFirewall(last *installation) (repaired bool, err error) {
	defer c.publishFirewall()
	var lasting []error
	for _, installed := range last.families {
		r := installed.rules
		f := r.family
		tables, err := c.readFilters(f)
		if err != nil {
			return false, err
		}
		c.moves[f].forgetGone(tables)
		if firewallOf(tables, c.moves[f]) != r.firewall {
			return repaired, c.install(r.config)
		}
		if r.firewall.forwardContested {
			lasting = append(lasting, fmt.Errorf("family %s: %w", f, errContested))
		}
		for _, table := range tables {
			switch err := c.moves[f].settle(table); {
			case xtables.IsNoLock(err):
				lasting = append(lasting, err)
			case err != nil:
				return false, err
			default:
				repaired = repaired || table.damaged()
			}
		}
	}
	if repaired {
		return true, nil // an error would hide the repair
	}
	return false, c.reportOnce(lasting)
}

// installWithAccepts writes our table and our accepts, in an order that lets no packet pass too early and cuts no connection.
//
// The accepts usually come last. So a new jump shows that Services pass the firewall, and an earlier
// release's accepts carry the connections until our table marks them.
func (c *Client) installWithAccepts(f family, tables []filterTable, writeTable func() error) error {
	settle := func(beforeTable bool) error {
		for _, table := range tables {
			if table.movesBeforeTable() != beforeTable {
				continue
			}
			// The lack of the legacy backend's lock must not hold up all Services. updateFirewall reports it.
			if err := c.moves[f].settle(table); err != nil && !xtables.IsNoLock(err) {
				return err
			}
		}
		return nil
	}
	moveErr := settle(true)
	if err := writeTable(); err != nil {
		return err
	}
	return cmp.Or(moveErr, settle(false))
}

// movesBeforeTable reports whether our jump stands ahead of a deny, as a jump from a saved
// firewall may. It must then move before any packet has the accept mark.
func (t filterTable) movesBeforeTable() bool {
	return !t.HasFormerRules && len(t.Input.Overruled())+len(t.Forward.Overruled()) > 0
}

// reportOnce returns the errors that the last call did not have. No retry mends them, and the caller would ask again every second.
func (c *Client) reportOnce(lasting []error) error {
	var fresh []error
	now := map[string]bool{}
	for _, err := range lasting {
		now[err.Error()] = true
		if !c.reported[err.Error()] {
			fresh = append(fresh, err)
		}
	}
	c.reported = now
	return errors.Join(fresh...)
}

func (t filterTable) damaged() bool {
	var d Differences
	d.compareFilter(t)
	return len(d.Missing)+len(d.Wrong) > 0
}

// compareFilter lets a jump stand anywhere: the running proxy may be about to move it, or may have given way to a neighbour.
func (d *Differences) compareFilter(table filterTable) {
	chain := fmt.Sprint("chain ", table.name, " ", xtables.AcceptChain)
	for _, builtin := range table.Builtins() {
		switch jump := fmt.Sprint("jump from ", builtin.Name, " to ", chain); {
		case builtin.Drops() && !builtin.HasJump():
			d.Missing = append(d.Missing, jump)
		case !builtin.Drops() && builtin.HasJump():
			d.Surplus = append(d.Surplus, jump)
		}
	}
	switch {
	case table.Drops() && table.Accepts == xtables.ChainDamaged:
		d.Wrong = append(d.Wrong, chain+" has the wrong number of rules")
	case !table.Drops() && table.Accepts != xtables.ChainAbsent:
		d.Surplus = append(d.Surplus, chain)
	}
	if table.HasFormerRules {
		d.Surplus = append(d.Surplus, "an earlier release's rules in table "+table.name)
	}
}

// moves counts, by a rule's content, how often our jump in FORWARD had to move behind that rule.
//
// A neighbour may insist on being last, as Calico does in Append mode. Each time that it moves back, our accept overrules
// it until we move again. So in FORWARD we give way, and then accept no request's first packet.
// INPUT cannot give way, because every request to a Service needs our accept there.
type moves map[string]moved

type moved struct {
	times int
	last  time.Time
}

// A rule insists once it has caused maxMoves moves, each within moveMemory of the last. Calico moves back every three minutes.
const (
	maxMoves   = 3
	moveMemory = 10 * time.Minute
)

var errContested = errors.New("another program keeps its rule last in iptables' FORWARD chain, which drops by default; " +
	"to overrule no deny, the proxy now leaves new connections of direct server return to that program's rules")

func (m moves) insists(rule xtables.Rule) bool { return m[rule.Content].times >= maxMoves }

// forgetGone forgets the rules that are no longer in a chain that has our jump.
func (m moves) forgetGone(tables []filterTable) {
	present := map[string]bool{}
	for _, table := range tables {
		if table.Forward.HasJump() {
			for _, rule := range table.Forward.Rules {
				present[rule.Content] = true
			}
		}
	}
	maps.DeleteFunc(m, func(content string, _ moved) bool { return !present[content] })
}

// settle writes a table, unless it has nothing wrong but rules that insist on standing behind our jump.
func (m moves) settle(table filterTable) error {
	table = m.givingWay(table)
	if table.Settled() {
		return nil
	}
	if err := table.write(); err != nil {
		return err
	}
	now := time.Now()
	for _, rule := range table.Forward.Overruled() {
		switch before := m[rule.Content]; {
		case before.last.Equal(now): // the chain has this rule twice
		case now.Sub(before.last) > moveMemory:
			m[rule.Content] = moved{times: 1, last: now}
		default:
			m[rule.Content] = moved{times: before.times + 1, last: now}
		}
	}
	return nil
}

func (m moves) givingWay(table filterTable) filterTable {
	table.Forward.Rules = slices.Clone(table.Forward.Rules)
	for i, rule := range table.Forward.Rules {
		if m.insists(rule) && rule.Kind == xtables.MayDeny {
			table.Forward.Rules[i].Kind = xtables.NeverDenies
		}
	}
	return table
}

// firewallMemory is a copy of c.moves and c.reported, for Status.
type firewallMemory struct {
	moves    map[family]moves
	reported map[string]bool
}

func (c *Client) publishFirewall() {
	c.firewallSeen.Store(&firewallMemory{map[family]moves{ipv4: maps.Clone(c.moves[ipv4]), ipv6: maps.Clone(c.moves[ipv6])}, c.reported})
}

// firewallOutdated reports whether updateFirewall has anything to do.
func (c *Client) firewallOutdated(last *installation) (bool, error) {
	seen := c.firewallSeen.Load()
	lasting := map[string]bool{}
	for _, installed := range last.families {
		r := installed.rules
		tables, err := c.readFilters(r.family)
		if err != nil {
			return false, err
		}
		moved := maps.Clone(seen.moves[r.family])
		moved.forgetGone(tables)
		if len(moved) != len(seen.moves[r.family]) || firewallOf(tables, moved) != r.firewall {
			return true, nil
		}
		if r.firewall.forwardContested {
			lasting[fmt.Errorf("family %s: %w", r.family, errContested).Error()] = true
		}
		for _, table := range tables {
			if moved.givingWay(table).Settled() {
				continue
			}
			err := table.lockError()
			if err == nil {
				return true, nil
			}
			lasting[err.Error()] = true
		}
	}
	return !maps.Equal(lasting, seen.reported), nil
}
