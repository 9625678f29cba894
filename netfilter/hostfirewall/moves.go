package hostfirewall

import (
	"errors"
	"maps"
	"slices"
	"time"
)

// moves counts how often our jump to AcceptChain had to move behind another program's rule in FORWARD. Its key is the rule's Content.
//
// A program may insist on being last, as Calico does in Append mode. Each time that its rule moves back, our accept overrules
// the rule until we move again. So in FORWARD we give way: our jump stays ahead, and accepts no request's first packet.
// The exception is a flow that a conntrack helper has expected.
// In INPUT we cannot give way, because every request to a Service needs our accept there.
type moves map[string]moved

type moved struct {
	times int
	last  time.Time
}

// A rule insists on being last once it has caused MaxMoves moves, each within moveMemory of the previous one. Calico moves back every three minutes.
const (
	MaxMoves   = 3
	moveMemory = 10 * time.Minute
)

// ErrContested tells the operator that Policy.ForwardContested is set.
var ErrContested = errors.New("another program keeps its rule last in iptables' FORWARD chain, which drops by default; " +
	"the proxy must not override that program's deny rules, so that program's rules now decide on new connections of direct server return")

func (m moves) insists(rule ListedRule) bool { return m[rule.Content].times >= MaxMoves }

// stillIn returns a copy of m with only the rules that are still in a FORWARD chain that needs our jump.
func (m moves) stillIn(tables []filterTable) moves {
	present := map[string]bool{}
	for _, table := range tables {
		if table.Forward.Drops() {
			for _, rule := range table.Forward.Rules {
				present[rule.Content] = true
			}
		}
	}
	kept := maps.Clone(m)
	maps.DeleteFunc(kept, func(content string, _ moved) bool { return !present[content] })
	return kept
}

// settled reports whether a table needs no write. A rule that insists may stand behind our jump.
func (m moves) settled(table filterTable) bool { return m.givingWay(table.Filter).Settled() }

// givingWay returns the table as if the rules that insist never denied.
func (m moves) givingWay(table Filter) Filter {
	table.Forward.Rules = slices.Clone(table.Forward.Rules)
	for i, listed := range table.Forward.Rules {
		if m.insists(listed) && listed.Kind == MayDeny {
			table.Forward.Rules[i].Kind = NeverDenies
		}
	}
	return table
}

// settle writes a table unless it is settled. It counts a move for each rule of FORWARD that may deny, and that our jump has moved behind.
func (m moves) settle(table filterTable) error {
	if m.settled(table) {
		return nil
	}
	if err := table.write(); err != nil {
		return err
	}
	now := time.Now()
	for _, rule := range m.givingWay(table.Filter).Forward.Overruled() {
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
