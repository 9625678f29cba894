package kubeproxy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Placeholder is an empty chain. It is all that RemoveRules leaves in kube-proxy's table where Calico needs that table to exist.
const Placeholder = "kept-for-calico"

// A tableState is what the table of kube-proxy's nftables mode holds.
type tableState uint8

const (
	noTable tableState = iota
	withRules
	onlyPlaceholder
)

func readTableState(kernel *nft.Client, f nft.Family) (tableState, error) {
	table, err := kernel.Table(f, Table)
	if err != nil || !table.Exists {
		return noTable, err
	}
	hasPlaceholder, err := kernel.HasChain(f, Chain{Table: Table, Name: Placeholder})
	if hasPlaceholder && table.Use == 1 {
		return onlyPlaceholder, nil
	}
	return withRules, err
}

// Modes returns the modes of kube-proxy whose rules are in nftables. LegacyModes does the same for the legacy backend.
func Modes(kernel *nft.Client) (Mode, error) {
	var found Mode
	for _, f := range nft.Families(true) {
		listed, chainsErr := kernel.NamedChains(f, FixedChains())
		table, tableErr := readTableState(kernel, f)
		if err := cmp.Or(chainsErr, tableErr); err != nil {
			return 0, fmt.Errorf("read nftables family %s: %w", f, err)
		}
		if table == withRules {
			found |= NFTablesMode
		}
		for _, c := range listed {
			mode := MadeBy(c.ID())
			if mode != IPVSMode|IPTablesMode { // a chain that both modes make proves neither
				found |= mode
			}
		}
	}
	return found, nil
}

// IPVSModeWritten reports whether kube-proxy's IPVS mode has its rules in nftables, in the family of addr.
// That mode's chains are empty until its first sync has ended, so one jump tells.
func IPVSModeWritten(kernel *nft.Client, addr netip.Addr) (bool, error) {
	rules, err := kernel.Rules(nft.FamilyOf(addr), "nat", "KUBE-SERVICES")
	return slices.ContainsFunc(rules, func(rule nft.ListedRule) bool { return rule.Target == "KUBE-NODE-PORT" }), err
}

// RemoveRules removes kube-proxy's rules from both backends, except those that a mode in keep makes.
// The chain MarkMasq stays while another program's rule leads to it.
// If the node's xtables lock is not mounted, the rules in the legacy backend stay, and that is no error.
// In a family for which keepsTable answers true, kube-proxy's table is not deleted, and keeps only the chain Placeholder.
func RemoveRules(kernel *nft.Client, keep Mode, keepsTable func(nft.Family) (bool, error)) error {
	unwanted := func(id Chain) bool { return MadeBy(id) != 0 && MadeBy(id)&keep == 0 }
	for _, f := range nft.Families(true) {
		err := kernel.RemoveChains(f, FixedChains(), func(id Chain) bool { return id.Name != MarkMasq && unwanted(id) })
		if err == nil && keep&(IPVSMode|IPTablesMode) == 0 {
			err = kernel.RemoveIfUnused(f, Chain{Table: "nat", Name: MarkMasq})
		}
		if err == nil && keep&NFTablesMode == 0 {
			err = removeOrEmptyTable(kernel, f, keepsTable)
		}
		if err != nil {
			return fmt.Errorf("remove kube-proxy's rules from nftables family %s: %w", f, err)
		}
	}
	err := legacy.RemoveChains(func(table, name string) bool { return unwanted(Chain{Table: table, Name: name}) }, MarkMasq)
	if err != nil && !legacy.IsNoLock(err) {
		return fmt.Errorf("remove kube-proxy's rules: %w", err)
	}
	return nil
}

func removeOrEmptyTable(kernel *nft.Client, f nft.Family, keepsTable func(nft.Family) (bool, error)) error {
	state, err := readTableState(kernel, f)
	if err != nil || state == noTable {
		return err
	}
	keep, err := keepsTable(f)
	if err != nil || keep && state == onlyPlaceholder {
		return err
	}
	return nft.Transact(func(conn *nftables.Conn) error {
		table := f.Table(Table)
		conn.DelTable(table)
		if keep {
			conn.AddTable(table)
			conn.AddChain(&nftables.Chain{Table: table, Name: Placeholder})
		}
		return nil
	})
}

// RemovePlaceholder deletes the chain Placeholder. It deletes the table too, unless kube-proxy has written there again.
func RemovePlaceholder(kernel *nft.Client, f nft.Family) error {
	state, err := readTableState(kernel, f)
	if err != nil {
		return err
	}
	if state == onlyPlaceholder {
		return kernel.RemoveTable(f, Table)
	}
	return kernel.RemoveIfUnused(f, Chain{Table: Table, Name: Placeholder})
}
