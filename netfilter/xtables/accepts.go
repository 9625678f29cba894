package xtables

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// AcceptChain is our one chain in a filter table. It accepts the packets that have the accept mark, in
// their own mark or in their connection's. Only our nftables table sets that mark, so a saved copy of the
// chain opens nothing at boot. The chain names no ipset, so that such a copy can be loaded.
const AcceptChain = "IPVS-PROXY-ACCEPT"

// The accept mark, and the bits that it takes of a packet's mark and of a connection's. A packet's bits avoid
// the upper 16 (Calico, kube-router), 0xc000 (Kubernetes), 0xf00 (Cilium), 0x80 (Amazon's CNI) and the smallest numbers.
const (
	AcceptMark     = 0x1058
	PacketMarkMask = 0x3078
	ConnMarkMask   = 0xffff
)

// Match is revision 1 of the xtables match "mark" or "connmark", for the accept mark.
type Match struct {
	Name string
	mask uint32
}

// MatchRevision is the revision of every Match.
const MatchRevision = 1

// Data returns the struct xt_mark_mtinfo1 or xt_connmark_mtinfo1: the mark, its mask, and a byte to invert.
func (m Match) Data() []byte {
	return append(native.AppendUint32(native.AppendUint32(nil, AcceptMark), m.mask), make([]byte, 8)...)
}

// AcceptMatches returns the match of each rule of AcceptChain.
func AcceptMatches() []Match { return []Match{{"mark", PacketMarkMask}, {"connmark", ConnMarkMask}} }

// FormerChains are the chains that earlier releases had in a filter table.
var FormerChains = []string{"IPVS-PROXY-FORWARD", "IPVS-PROXY-INPUT", "IPVS-PROXY-CLIENTS", "IPVS-PROXY-PORTS"}

// formerComment is on the accepts that an earlier release had in the legacy FORWARD chain.
const formerComment = "added by ipvs-proxy"

func isFormer(e entry) bool {
	return slices.Contains(FormerChains, e.chain) || slices.Contains(FormerChains, e.jumpsTo) || e.hasComment(formerComment)
}

func isOurs(e entry) bool { return e.chain == AcceptChain || e.jumpsTo == AcceptChain || isFormer(e) }

// ReadFilter describes a family's legacy filter table. It creates none.
func ReadFilter(isIPv6 bool) (Filter, error) {
	t, err := familyFor(isIPv6).readFilter()
	if err != nil {
		return Filter{}, err
	}
	return t.describe(), nil
}

func (t filter) describe() Filter {
	found := Filter{
		Input:          t.builtin(unix.NF_INET_LOCAL_IN),
		Forward:        t.builtin(unix.NF_INET_FORWARD),
		HasFormerRules: slices.ContainsFunc(t.entries, isFormer),
	}
	if rules := rulesOf(t.entries, AcceptChain); len(rules) > 0 {
		found.Accepts = StateOf(rules[1:], func(e entry, match Match) bool { // the first entry is the chain's head
			return t.family.content(e) == t.family.content(t.family.newAccept(match))
		})
	}
	return found
}

func (t filter) builtin(hook int) Builtin {
	found := Builtin{Name: builtins[hook], PolicyDrops: t.policyDrops(hook)}
	for _, e := range rulesOf(t.entries, found.Name) {
		found.Rules = append(found.Rules, Rule{Kind: e.kind(), Content: t.family.content(e)})
	}
	return found
}

func (e entry) kind() RuleKind {
	target := e.target.name
	switch {
	case e.jumpsTo == AcceptChain:
		return OurJump
	case e.jumpsTo != "":
		return MayDeny
	case e.leadsOn(), e.hasVerdict(verdictAccept):
		return NeverDenies
	case e.hasVerdict(verdictDrop):
		target = "DROP"
	}
	return TargetKind(target, e.selective || len(e.conditions()) > 0)
}

// WriteAccepts gives a family's legacy filter table AcceptChain and the jumps that it needs, and removes all else of ours.
func WriteAccepts(isIPv6 bool) error {
	f := familyFor(isIPv6)
	err := f.editFilter(func(t filter) ([]entry, error) { return t.withAccepts(), nil })
	return f.explainAccepts(err)
}

// LockError returns the error with which WriteAccepts would fail for want of the node's lock, or nil.
func LockError(isIPv6 bool) error {
	if HasLock() {
		return nil
	}
	return familyFor(isIPv6).explainAccepts(checkLock())
}

func (f family) explainAccepts(err error) error {
	if err == nil {
		return nil
	}
	t, readErr := f.readFilter()
	switch found := t.describe(); {
	case readErr != nil:
		return err
	case found.HasFormerRules, !found.Drops():
		return f.notRemoved(err)
	case found.Input.Drops() && !found.Input.HasJump():
		return f.inputError(err)
	case !t.forwardsReplies():
		return f.forwardError(err)
	default:
		return fmt.Errorf("keep our accepts last in the filter table of %s: %w", f.program, err)
	}
}

// withAccepts returns the entries that the table should have.
func (t filter) withAccepts() []entry {
	others := filter{t.table, t.without(isOurs)}
	found := others.describe()
	if !found.Drops() {
		return others.entries
	}
	entries := others.entries
	for _, builtin := range found.Builtins() {
		if builtin.Drops() {
			jump := t.family.newEntry(builtin.Name, nil, standard(0))
			jump.jumpsTo = AcceptChain
			entries = slices.Insert(entries, startOf(entries, builtin.Name)+builtin.Place(), jump)
		}
	}
	return slices.Insert(entries, len(entries)-1, t.family.acceptChain()...) // the last entry ends the table
}

func (f family) acceptChain() []entry {
	const sizeofErrorName = 30
	head := extension{name: headTarget, data: make([]byte, sizeofErrorName)}
	copy(head.data, AcceptChain)
	entries := []entry{f.newEntry(AcceptChain, nil, head)}
	for _, match := range AcceptMatches() {
		entries = append(entries, f.newAccept(match))
	}
	return append(entries, f.newEntry(AcceptChain, nil, standard(verdictReturn)))
}

func (f family) newAccept(match Match) entry {
	return f.newEntry(AcceptChain, nil, standard(verdictAccept), extension{match.Name, MatchRevision, match.Data()})
}

// RemoveAccepts removes all our rules from the legacy filter tables.
func RemoveAccepts() error {
	var errs []error
	for _, f := range families {
		t, err := f.readFilter()
		if err == nil && slices.ContainsFunc(t.entries, isOurs) {
			err = f.editFilter(func(t filter) ([]entry, error) { return t.without(isOurs), nil })
		}
		if err != nil {
			errs = append(errs, f.notRemoved(err))
		}
	}
	return errors.Join(errs...)
}

// notRemoved is the error for rules of ours that stay.
func (f family) notRemoved(cause error) error {
	return fmt.Errorf("remove our accepts from %[1]s: %[2]w; mend that, or remove them with: "+
		"%[1]s-save -c -t filter | grep -vE 'IPVS-PROXY-|%[3]s' | %[1]s-restore -c", f.program, cause, formerComment)
}

// inputError is for pods that are shut out while cause keeps us from accepting them.
func (f family) inputError(cause error) error {
	commands := []string{fmt.Sprintf("%s -N %s", f.program, AcceptChain)}
	for _, match := range AcceptMatches() {
		commands = append(commands, fmt.Sprintf("%s -A %s -m %s --mark %#x/%#x -j ACCEPT", f.program, AcceptChain, match.Name, AcceptMark, match.mask))
	}
	commands = append(commands, fmt.Sprintf("%s -A %s -j %s", f.program, Input, AcceptChain))
	return fmt.Errorf("the INPUT policy in %s is DROP, pods' traffic to Services crosses INPUT, and the proxy cannot accept it there: %w; "+
		"mend that, or add its rules at every boot, after all others, with: %s", f.program, cause, strings.Join(commands, "; "))
}
