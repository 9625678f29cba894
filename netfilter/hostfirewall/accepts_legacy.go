package hostfirewall

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// This file reads and writes iptables' filter table in the legacy backend. accepts_nftables.go does the same in nftables.

// formerChains are the chains that earlier releases had in a filter table.
var formerChains = []string{"IPVS-PROXY-FORWARD", "IPVS-PROXY-INPUT", "IPVS-PROXY-CLIENTS", "IPVS-PROXY-PORTS"}

// formerComment is on the accepts that an earlier release had in the legacy FORWARD chain.
const formerComment = "added by ipvs-proxy"

func isFormer(e legacy.Entry) bool {
	return slices.Contains(formerChains, e.Chain) || slices.Contains(formerChains, e.JumpsTo) || e.HasComment(formerComment)
}

func isOurs(e legacy.Entry) bool {
	return e.Chain == AcceptChain || e.JumpsTo == AcceptChain || isFormer(e)
}

// legacyFilter is a decoded filter table.
type legacyFilter struct{ legacy.Table }

func readLegacyFilter(f legacy.Family) (legacyFilter, error) {
	t, err := f.ReadTable(filterName)
	if err != nil {
		return legacyFilter{}, err
	}
	return legacyFilter{t}, nil
}

func (t legacyFilter) describe() Filter {
	found := Filter{
		Input:          t.builtin(Input, unix.NF_INET_LOCAL_IN),
		Forward:        t.builtin(Forward, unix.NF_INET_FORWARD),
		HasFormerRules: slices.ContainsFunc(t.Entries, isFormer),
	}
	if rules := legacy.RulesOf(t.Entries, AcceptChain); len(rules) > 0 {
		found.Accepts = stateOf(rules[1:], func(e legacy.Entry, want rule) bool { // the first entry is the chain's head
			return t.Family.Content(e) == t.Family.Content(want.forLegacy(t.Family, AcceptChain))
		})
	}
	return found
}

func (t legacyFilter) builtin(name string, hook int) Builtin {
	found := Builtin{Name: name, PolicyDrops: t.PolicyDrops(hook)}
	for _, e := range legacy.RulesOf(t.Entries, name) {
		found.Rules = append(found.Rules, ListedRule{Kind: kindOfEntry(e), Content: t.Family.Content(e)})
	}
	return found
}

func kindOfEntry(e legacy.Entry) RuleKind {
	target := e.Target.Name
	switch {
	case e.JumpsTo == AcceptChain:
		return OurJump
	case e.JumpsTo != "":
		return MayDeny
	case e.LeadsOn(), e.HasVerdict(legacy.VerdictAccept):
		return NeverDenies
	case e.HasVerdict(legacy.VerdictDrop):
		target = "DROP"
	}
	return targetKind(target, e.Selective || len(e.Conditions()) > 0)
}

// WriteLegacyAccepts rewrites our rules in a family's legacy filter table. It removes all of them, an earlier release's too.
// It then adds AcceptChain, and a jump to that chain in INPUT or FORWARD, where Builtin.Drops asks for a jump.
func WriteLegacyAccepts(isIPv6 bool) error {
	f := legacy.FamilyFor(isIPv6)
	if err := f.EditTable(filterName, withAccepts); err != nil {
		return explainFailedWrite(f, err)
	}
	return nil
}

// explainFailedWrite wraps cause, the reason why a legacy filter table cannot be written. It adds what goes wrong as a result and,
// where there are any, the commands that mend it. If the table cannot be read either, it returns cause alone.
func explainFailedWrite(f legacy.Family, cause error) error {
	t, readErr := readLegacyFilter(f)
	switch found := t.describe(); {
	case readErr != nil:
		return cause
	case found.HasFormerRules, !found.Drops():
		return notRemoved(f, cause)
	case found.Input.Drops() && !found.Input.HasJump():
		return inputError(f, cause)
	case !t.forwardsReplies():
		return forwardError(f, cause)
	default:
		return fmt.Errorf("keep our accepts last in the filter table of %s: %w", f.Program, cause)
	}
}

// withAccepts returns the entries that a filter table should have.
func withAccepts(t legacy.Table) []legacy.Entry {
	t.Entries = t.Without(isOurs)
	found := legacyFilter{t}.describe()
	entries := t.Entries
	if !found.Drops() {
		return entries
	}
	for _, builtin := range found.Builtins() {
		if builtin.Drops() {
			entries = slices.Insert(entries, legacy.StartOf(entries, builtin.Name)+builtin.Place(), jumpRule.forLegacy(t.Family, builtin.Name))
		}
	}
	return slices.Insert(entries, len(entries)-1, legacyAcceptChain(t.Family)...) // the last entry ends the table
}

func legacyAcceptChain(f legacy.Family) []legacy.Entry {
	var rules []legacy.Entry
	for _, accept := range acceptRules {
		rules = append(rules, accept.forLegacy(f, AcceptChain))
	}
	return f.NewChain(AcceptChain, rules)
}

// RemoveLegacyAccepts removes all our rules from the legacy filter tables.
func RemoveLegacyAccepts() error {
	var errs []error
	for _, f := range legacy.Families {
		t, err := readLegacyFilter(f)
		if err == nil && slices.ContainsFunc(t.Entries, isOurs) {
			err = f.EditTable(filterName, func(t legacy.Table) []legacy.Entry { return t.Without(isOurs) })
		}
		if err != nil {
			errs = append(errs, notRemoved(f, err))
		}
	}
	return errors.Join(errs...)
}

// notRemoved is the error for rules of ours that could not be removed. It gives the command that removes them.
func notRemoved(f legacy.Family, cause error) error {
	return fmt.Errorf("remove our accepts from %[1]s: %[2]w; fix that, or remove them with: "+
		"%[1]s-save -c -t filter | grep -vE 'IPVS-PROXY-|%[3]s' | %[1]s-restore -c", f.Program, cause, formerComment)
}

// inputError is the error for an INPUT policy of DROP without our jump, which shuts pods out of Services. cause is why we cannot write the jump.
func inputError(f legacy.Family, cause error) error {
	commands := []string{fmt.Sprintf("%s -N %s", f.Program, AcceptChain)}
	for _, accept := range acceptRules {
		commands = append(commands, accept.command(f.Program, AcceptChain))
	}
	commands = append(commands, jumpRule.command(f.Program, Input))
	return fmt.Errorf("the INPUT policy in %s is DROP, pods' traffic to Services crosses INPUT, and the proxy cannot accept it there: %w; "+
		"fix that, or add its rules at every boot, after all others, with: %s", f.Program, cause, strings.Join(commands, "; "))
}
