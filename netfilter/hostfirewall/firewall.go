// Package hostfirewall keeps our few rules in the host's iptables, in both of its backends: nftables and legacy.
//
// An accept in our own nftables table does not overrule a drop in iptables. So while INPUT or FORWARD drops by default,
// it has a jump to AcceptChain, which accepts the packets that our table has marked. That chain and those jumps are "our accepts",
// and Firewall.Ensure writes them. ExemptHostPorts keeps hostPort rules away from Service traffic.
// rule.go has all the rules, and their encoder for each backend. docs/host-firewall.md is the operator's guide.
package hostfirewall

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// ProxyTable is the name of the proxy's own nftables table in each family. It is no part of the host's firewall.
const ProxyTable = "ipvs-proxy"

// Policy is what our nftables table must know of one family's filter tables, in both backends together.
type Policy struct {
	// InputDrops and ForwardDrops are set if that chain drops by default. Our table must then mark a Service's packets.
	InputDrops, ForwardDrops bool
	// ForwardContested is set while another program keeps moving a rule back behind our jump in FORWARD (moves.go).
	// Our table must then not mark a request's first packet there, or our accept would overrule that rule.
	ForwardContested bool
}

// Firewall keeps our accepts in iptables' filter tables.
type Firewall struct {
	kernel *nft.Client
	moves  map[nft.Family]*atomic.Pointer[moves] // each map is replaced, never changed, so that Inspect needs no lock
}

// New returns a Firewall that reads nftables through kernel.
func New(kernel *nft.Client) *Firewall {
	w := &Firewall{kernel: kernel, moves: map[nft.Family]*atomic.Pointer[moves]{}}
	for _, f := range nft.Families(true) {
		w.moves[f] = &atomic.Pointer[moves]{}
		w.moves[f].Store(&moves{})
	}
	return w
}

// Outcome is what Ensure found.
type Outcome struct {
	// Repaired is set if a rule of ours was missing or wrong, and has been written. Moving our jump is no repair.
	Repaired bool
	// Lasting holds the troubles that no retry can mend: a missing xtables lock, and ErrContested.
	Lasting []error
}

// Ensure writes our accepts in one family's filter tables, in both backends. Afterwards, a built-in chain has our jump if and only if
// it drops by default (Builtin.Drops). The jump stands behind the rules that may deny, except that in FORWARD it stands ahead of
// a deny with no condition (Builtin.Settled). Outcome.Lasting names the cases in which Ensure could not achieve that.
// A table that needs no change is not written. Calls for one family must not overlap.
//
// Ensure calls writeMarks once, with the Policy that it has read. writeMarks must make our nftables table mark packets as that
// Policy needs. If it fails, Ensure stops and returns its error. The writes are ordered around that call
// so that no packet passes a deny and no connection is cut.
func (w *Firewall) Ensure(f nft.Family, writeMarks func(Policy) error) (Outcome, error) {
	tables, err := w.readTables(f)
	if err != nil {
		return Outcome{}, err
	}
	moved := w.moves[f].Load().stillIn(tables)
	defer w.moves[f].Store(&moved)
	policy := policyOf(tables, moved)
	outcome, err := settleAround(tables, moved, func() error { return writeMarks(policy) })
	outcome.Lasting = append(contested(f, policy), outcome.Lasting...)
	return outcome, err
}

// settleAround writes the tables that need it, before or after writeMarks.
//
// The accepts are usually written after writeMarks. So once a new jump is visible, Services pass the firewall.
// Also, an earlier release's accepts keep the connections open until our table marks them.
func settleAround(tables []filterTable, moved moves, writeMarks func() error) (Outcome, error) {
	var outcome Outcome
	settle := func(beforeTable bool) error {
		for _, table := range tables {
			if table.movesBeforeTable() != beforeTable {
				continue
			}
			switch err := moved.settle(table); {
			case legacy.IsNoLock(err): // this must not hold up all Services
				outcome.Lasting = append(outcome.Lasting, err)
			case err != nil:
				return err
			default:
				outcome.Repaired = outcome.Repaired || table.damaged()
			}
		}
		return nil
	}
	moveErr := settle(true)
	if err := writeMarks(); err != nil {
		return Outcome{}, err
	}
	err := cmp.Or(moveErr, settle(false))
	return outcome, err
}

// movesBeforeTable reports whether the table must be written before our nftables table. That is so if our jump stands ahead of
// a rule that may deny, as in a restored firewall. Marked packets would otherwise skip that rule.
// A table with an earlier release's rules is always written afterwards: see settleAround.
func (t filterTable) movesBeforeTable() bool {
	return !t.HasFormerRules && len(t.Input.Overruled())+len(t.Forward.Overruled()) > 0
}

// Inspection is the state of one family's filter tables.
type Inspection struct {
	Policy Policy
	// Outdated is set if Ensure would write a table, or would forget how often our jump has moved behind some rule (moves.go).
	Outdated bool
	// NeedsLock is set if Ensure would write a table of the legacy backend, and so take the xtables lock.
	NeedsLock bool
	// Lasting is what Ensure would return as Outcome.Lasting.
	Lasting     []error
	Differences Differences
}

// Inspect reads one family's filter tables. It changes nothing, and may run beside Ensure.
// If one backend's table cannot be read, Inspect returns an error and still describes the other table.
func (w *Firewall) Inspect(f nft.Family) (Inspection, error) {
	tables, err := w.readTables(f)
	remembered := *w.moves[f].Load()
	moved := remembered.stillIn(tables)
	found := Inspection{Policy: policyOf(tables, moved), Outdated: len(moved) != len(remembered)}
	found.Lasting = contested(f, found.Policy)
	for _, table := range tables {
		found.Differences.compareFilter(table)
		switch {
		case moved.settled(table):
		case table.isLegacy && !legacy.HasLock():
			found.Lasting = append(found.Lasting, explainFailedWrite(legacy.FamilyFor(f == nft.IPv6), legacy.CheckLock()))
		default:
			found.Outdated = true
			found.NeedsLock = found.NeedsLock || table.isLegacy
		}
	}
	return found, err
}

// filterTable is one family's filter table in one backend.
type filterTable struct {
	Filter
	name     string // for messages
	isLegacy bool
	write    func() error // reads the table again, and brings it in order
}

func (w *Firewall) readTables(f nft.Family) ([]filterTable, error) {
	inNFTables, nftablesErr := readNFTablesFilter(w.kernel, f)
	inLegacy, legacyErr := readLegacyFilter(legacy.FamilyFor(f == nft.IPv6))
	name := fmt.Sprint(f, " ", filterName)
	return []filterTable{
		{Filter: inNFTables.Filter, name: name, write: func() error { return writeNFTablesFilter(w.kernel, f) }},
		{Filter: inLegacy.describe(), name: "legacy " + name, isLegacy: true, write: func() error { return WriteLegacyAccepts(f == nft.IPv6) }},
	}, cmp.Or(nftablesErr, legacyErr)
}

func policyOf(tables []filterTable, moved moves) Policy {
	var found Policy
	for _, table := range tables {
		found.InputDrops = found.InputDrops || table.Input.Drops()
		found.ForwardDrops = found.ForwardDrops || table.Forward.Drops()
		found.ForwardContested = found.ForwardContested || slices.ContainsFunc(table.Forward.Rules, moved.insists)
	}
	return found
}

func contested(f nft.Family, policy Policy) []error {
	if !policy.ForwardContested {
		return nil
	}
	return []error{fmt.Errorf("family %s: %w", f, ErrContested)}
}
