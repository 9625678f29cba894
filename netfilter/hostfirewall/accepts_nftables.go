package hostfirewall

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
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// This file reads and writes iptables' filter table in nftables. accepts_legacy.go does the same in the legacy backend.

var (
	builtinChainIDs = filterChains(Input, Forward)
	acceptChainIDs  = filterChains(AcceptChain)
	formerChainIDs  = filterChains(formerChains...)
	ourChainIDs     = slices.Concat(acceptChainIDs, formerChainIDs)
)

func filterChains(names ...string) []nft.ChainID {
	var ids []nft.ChainID
	for _, name := range names {
		ids = append(ids, nft.ChainID{Table: filterName, Name: name})
	}
	return ids
}

// AcceptChainInNFTables returns AcceptChain as nftables gets it, so that a caller can check that the kernel has its matches.
func AcceptChainInNFTables(f nft.Family) *nft.Chain {
	c := &nft.Chain{Name: AcceptChain}
	for _, accept := range acceptRules {
		c.Add(accept.forNFTables(f, acceptChainIDs[0]).Exprs)
	}
	return c
}

// ReadInput returns iptables' INPUT chain in nftables.
func ReadInput(kernel *nft.Client, f nft.Family) (Builtin, error) {
	found, err := readNFTablesFilter(kernel, f)
	return found.Input, err
}

// RemoveAccepts removes our chains, and the jumps to them, from one family's filter table in nftables.
func RemoveAccepts(kernel *nft.Client, f nft.Family) error {
	return kernel.RemoveNamedChains(f, ourChainIDs)
}

// nftablesFilter is a filter table, with the handles of each built-in chain's rules.
type nftablesFilter struct {
	Filter
	handles map[string][]uint64
	// incomplete is set if the dump may have missed rules: a built-in chain's use count differs from its listed rules, or AcceptChain is empty.
	incomplete bool
}

// readNFTablesFilter reads the filter table. It repeats an incomplete read, and returns the last result after nft.MaxDumps reads.
// In the middle of an iptables-restore, nf_tables_dump_rules may list the rules of the table that is being deleted, which are none.
// The kernel does not mark that dump as interrupted.
func readNFTablesFilter(kernel *nft.Client, f nft.Family) (nftablesFilter, error) {
	for attempt := 1; ; attempt++ {
		found, err := readNFTablesFilterOnce(kernel, f)
		if err != nil || !found.incomplete || attempt == nft.MaxDumps {
			return found, err
		}
		time.Sleep(time.Duration(attempt*attempt) * 10 * time.Millisecond)
	}
}

func readNFTablesFilterOnce(kernel *nft.Client, f nft.Family) (nftablesFilter, error) {
	found := nftablesFilter{handles: map[string][]uint64{}}
	found.Input.Name = Input
	found.Forward.Name = Forward
	builtins := map[string]*Builtin{Input: &found.Input, Forward: &found.Forward}
	chains, err := kernel.NamedChains(f, slices.Concat(builtinChainIDs, ourChainIDs))
	if err != nil {
		return nftablesFilter{}, fmt.Errorf("read nftables table %s %s: %w", f, filterName, err)
	}
	for _, chain := range chains {
		rules, err := kernel.Rules(f, filterName, chain.Name)
		if err != nil {
			return nftablesFilter{}, fmt.Errorf("read nftables table %s %s: %w", f, filterName, err)
		}
		switch builtin := builtins[chain.Name]; {
		case chain.Name == AcceptChain:
			found.Accepts = stateOf(rules, isAccept)
			found.incomplete = found.incomplete || len(rules) == 0
		case builtin == nil:
			found.HasFormerRules = true
		case chain.Hook != (nft.Hook{}):
			builtin.PolicyDrops = chain.Drops
			found.incomplete = found.incomplete || chain.Use != uint64(len(rules))
			for _, rule := range rules {
				builtin.Rules = append(builtin.Rules, describeRule(rule))
				found.handles[chain.Name] = append(found.handles[chain.Name], rule.Handle)
			}
		}
	}
	return found, nil
}

// essentials returns a rule's expressions but for its counter and its comment.
func essentials(listed nft.ListedRule) []nft.Expression {
	return slices.DeleteFunc(listed.Expressions(), func(e nft.Expression) bool { return e.Name == "counter" || matchName(e) == "comment" })
}

// matchName returns the name of an xtables match, and nothing for another expression.
func matchName(e nft.Expression) string {
	if e.Name != "match" {
		return ""
	}
	return nlsock.String(nlsock.Find(e.Data, unix.NFTA_MATCH_NAME))
}

// targetName returns the name that iptables has for an expression that ends a rule. It is empty for an expression that we do not know.
func targetName(e nft.Expression) string {
	switch e.Name {
	case "target":
		return nlsock.String(nlsock.Find(e.Data, unix.NFTA_TARGET_NAME))
	case "reject":
		return "REJECT"
	case "log":
		return "LOG"
	case "immediate":
		if code := nft.FindPath(e.Data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CODE); code != nil {
			return map[expr.VerdictKind]string{expr.VerdictAccept: "ACCEPT", expr.VerdictDrop: "DROP"}[expr.VerdictKind(nlsock.BigUint(code))]
		}
	}
	return ""
}

func describeRule(listed nft.ListedRule) ListedRule {
	exprs := essentials(listed)
	var content []byte
	for _, e := range exprs {
		content = append(append(content, e.Name...), e.Data...)
	}
	described := ListedRule{Content: string(content)}
	switch {
	case listed.Target == AcceptChain:
		described.Kind = OurJump
	case len(exprs) == 0:
		described.Kind = NeverDenies
	default:
		described.Kind = targetKind(targetName(exprs[len(exprs)-1]), len(exprs) > 1)
	}
	return described
}

// isAccept reports whether a listed rule equals want, which is one of acceptRules. Counters and comments are ignored.
func isAccept(listed nft.ListedRule, want rule) bool {
	found := essentials(listed)
	return len(found) == 2 && matchName(found[0]) == want.match && targetName(found[1]) == want.target &&
		bytes.Equal(nlsock.Find(found[0].Data, unix.NFTA_MATCH_INFO), want.matchData())
}

// writeNFTablesFilter gives the table AcceptChain and the jumps to it, where Builtin.Drops asks for a jump.
// It removes the jumps that are not needed, AcceptChain if no jump is needed, and the chains of earlier releases.
func writeNFTablesFilter(kernel *nft.Client, f nft.Family) error {
	var found nftablesFilter
	// iptables-restore gives the same handles to other rules, so the table must not change between the read and the write.
	err := kernel.TransactUnchanged(func(conn *nftables.Conn) (err error) {
		found, err = readNFTablesFilter(kernel, f)
		if err != nil || !found.Drops() {
			return err
		}
		return found.queueAccepts(conn, f)
	})
	if err == nil && !found.Drops() && found.Accepts != ChainAbsent {
		err = kernel.RemoveNamedChains(f, acceptChainIDs)
	}
	if err == nil && found.HasFormerRules {
		err = kernel.RemoveNamedChains(f, formerChainIDs)
	}
	if err != nil {
		return fmt.Errorf("write to nftables table %s %s: %w", f, filterName, err)
	}
	return nil
}

func (t nftablesFilter) queueAccepts(conn *nftables.Conn, f nft.Family) error {
	table := f.Table(filterName)
	if t.Accepts != ChainWhole {
		conn.FlushChain(conn.AddChain(&nftables.Chain{Table: table, Name: AcceptChain}))
		nft.QueueChains(conn, table, []*nft.Chain{AcceptChainInNFTables(f)})
	}
	var errs []error
	for _, builtin := range t.Builtins() {
		if builtin.Settled() {
			continue
		}
		in := &nftables.Chain{Name: builtin.Name}
		handles := t.handles[builtin.Name]
		for i, rule := range builtin.Rules {
			if rule.Kind == OurJump {
				errs = append(errs, conn.DelRule(&nftables.Rule{Table: table, Chain: in, Handle: handles[i]}))
			}
		}
		ours := jumpRule.forNFTables(f, nft.ChainID{Table: filterName, Name: builtin.Name})
		if place := builtin.Place(); place < len(handles) {
			ours.Position = handles[place]
			conn.InsertRule(ours)
		} else if builtin.Drops() {
			conn.AddRule(ours)
		}
	}
	return errors.Join(errs...)
}
