package netfilter

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// This file reads and writes iptables' filter table where that is kept in nftables. Package xtables does the same for the legacy backend.

const iptablesFilter = "filter"

var (
	acceptChainIDs = filterChains(xtables.AcceptChain)
	formerChainIDs = filterChains(xtables.FormerChains...)
	// filterChainIDs are all our chains in that table.
	filterChainIDs = slices.Concat(acceptChainIDs, formerChainIDs)
)

func filterChains(names ...string) []chainID {
	var ids []chainID
	for _, name := range names {
		ids = append(ids, chainID{iptablesFilter, name})
	}
	return ids
}

// acceptChain returns our chain, in a form that iptables can print.
func acceptChain() *chain {
	c := &chain{name: xtables.AcceptChain}
	for _, match := range xtables.AcceptMatches() {
		c.add(xtMatch(match.Name, xtables.MatchRevision, match.Data()), accept)
	}
	return c
}

// foundFilter is a filter table, with the handles of each built-in chain's rules.
type foundFilter struct {
	xtables.Filter
	handles map[string][]uint64
	// incomplete is set if the kernel counts other rules than it has listed.
	incomplete bool
}

// readFilter reads again while the lists are incomplete. In the middle of an iptables-restore, the kernel may
// list the rules of the table that is being deleted, which are none, and it does not call that dump interrupted.
func (c *Client) readFilter(f family) (foundFilter, error) {
	for attempt := 1; ; attempt++ {
		found, err := c.readFilterOnce(f)
		if err != nil || !found.incomplete || attempt == maxDumps {
			return found, err
		}
		time.Sleep(time.Duration(attempt*attempt) * 10 * time.Millisecond)
	}
}

func (c *Client) readFilterOnce(f family) (foundFilter, error) {
	found := foundFilter{handles: map[string][]uint64{}}
	found.Input.Name = xtables.Input
	found.Forward.Name = xtables.Forward
	builtins := map[string]*xtables.Builtin{xtables.Input: &found.Input, xtables.Forward: &found.Forward}
	chains, err := c.namedChains(f, slices.Concat(filterChains(xtables.Input, xtables.Forward), filterChainIDs))
	if err != nil {
		return foundFilter{}, fmt.Errorf("read nftables table %s %s: %w", f, iptablesFilter, err)
	}
	for _, chain := range chains {
		rules, err := c.rules(f, iptablesFilter, chain.name)
		if err != nil {
			return foundFilter{}, fmt.Errorf("read nftables table %s %s: %w", f, iptablesFilter, err)
		}
		switch builtin := builtins[chain.name]; {
		case chain.name == xtables.AcceptChain:
			found.Accepts = xtables.StateOf(rules, foundRule.isAcceptOf)
			found.incomplete = found.incomplete || len(rules) == 0
		case builtin == nil:
			found.HasFormerRules = true
		case chain.hook != (hook{}):
			builtin.PolicyDrops = chain.drops
			found.incomplete = found.incomplete || chain.use != uint64(len(rules))
			for _, rule := range rules {
				builtin.Rules = append(builtin.Rules, rule.describe())
				found.handles[chain.name] = append(found.handles[chain.name], rule.handle)
			}
		}
	}
	return found, nil
}

// expression is one expression of a rule in the kernel.
type expression struct {
	name string
	data []byte
}

// essentials returns a rule's expressions but for its counter and its comment.
func (r foundRule) essentials() []expression {
	var found []expression
	for _, raw := range nlsock.Attrs(r.exprs) {
		e := expression{nlsock.String(nlsock.Find(raw, unix.NFTA_EXPR_NAME)), nlsock.Find(raw, unix.NFTA_EXPR_DATA)}
		if e.name != "counter" && e.matchName() != "comment" {
			found = append(found, e)
		}
	}
	return found
}

// matchName returns the name of an xtables match, and nothing for another expression.
func (e expression) matchName() string {
	if e.name != "match" {
		return ""
	}
	return nlsock.String(nlsock.Find(e.data, unix.NFTA_MATCH_NAME))
}

// targetName returns the name that iptables has for an expression that ends a rule, if we know of one.
func (e expression) targetName() string {
	switch e.name {
	case "target":
		return nlsock.String(nlsock.Find(e.data, unix.NFTA_TARGET_NAME))
	case "reject":
		return "REJECT"
	case "log":
		return "LOG"
	case "immediate":
		if code := findPath(e.data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CODE); code != nil {
			return map[expr.VerdictKind]string{expr.VerdictAccept: "ACCEPT", expr.VerdictDrop: "DROP"}[expr.VerdictKind(bigUint(code))]
		}
	}
	return ""
}

func (r foundRule) describe() xtables.Rule {
	essentials := r.essentials()
	var content []byte
	for _, e := range essentials {
		content = append(append(content, e.name...), e.data...)
	}
	rule := xtables.Rule{Content: string(content)}
	switch {
	case r.target == xtables.AcceptChain:
		rule.Kind = xtables.OurJump
	case len(essentials) == 0:
		rule.Kind = xtables.NeverDenies
	default:
		rule.Kind = xtables.TargetKind(essentials[len(essentials)-1].targetName(), len(essentials) > 1)
	}
	return rule
}

// isAcceptOf reports whether a rule is that of acceptChain for a match.
func (r foundRule) isAcceptOf(match xtables.Match) bool {
	found := r.essentials()
	return len(found) == 2 && found[0].matchName() == match.Name && found[1].targetName() == "ACCEPT" &&
		bytes.Equal(nlsock.Find(found[0].data, unix.NFTA_MATCH_INFO), match.Data())
}

// writeFilter gives the table our chain and the jumps that it needs, and then removes all else of ours.
func (c *Client) writeFilter(f family) error {
	var found foundFilter
	// iptables-restore gives the same handles to other rules, so the table must not change between the read and the write.
	err := c.transactUnchanged(func(conn *nftables.Conn) (err error) {
		found, err = c.readFilter(f)
		if err != nil || !found.Drops() {
			return err
		}
		return found.queueAccepts(conn, f.table(iptablesFilter))
	})
	if err == nil && !found.Drops() && found.Accepts != xtables.ChainAbsent {
		err = c.removeNamedChains(f, acceptChainIDs)
	}
	if err == nil && found.HasFormerRules {
		err = c.removeNamedChains(f, formerChainIDs)
	}
	if err != nil {
		return fmt.Errorf("write to nftables table %s %s: %w", f, iptablesFilter, err)
	}
	return nil
}

func (t foundFilter) queueAccepts(conn *nftables.Conn, table *nftables.Table) error {
	if t.Accepts != xtables.ChainWhole {
		conn.FlushChain(conn.AddChain(&nftables.Chain{Table: table, Name: xtables.AcceptChain}))
		queueChains(conn, table, []*chain{acceptChain()})
	}
	var errs []error
	for _, builtin := range t.Builtins() {
		if builtin.Settled() {
			continue
		}
		in := &nftables.Chain{Name: builtin.Name}
		handles := t.handles[builtin.Name]
		for i, rule := range builtin.Rules {
			if rule.Kind == xtables.OurJump {
				errs = append(errs, conn.DelRule(&nftables.Rule{Table: table, Chain: in, Handle: handles[i]}))
			}
		}
		ours := &nftables.Rule{Table: table, Chain: in, Exprs: jump(xtables.AcceptChain)}
		if place := builtin.Place(); place < len(handles) {
			ours.Position = handles[place]
			conn.InsertRule(ours)
		} else if builtin.Drops() {
			conn.AddRule(ours)
		}
	}
	return errors.Join(errs...)
}
