package hostfirewall

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// matchesLocalDestination reports whether the data of an addrtype match says "--dst-type LOCAL".
func matchesLocalDestination(revision uint8, data []byte) bool {
	// struct xt_addrtype_info_v1 has the types of the source, those of the destination, and flags.
	const sizeofInfo, offDest, offFlags, typeLocal, invertDest = 8, 2, 4, 1 << 2, 1 << 1
	return revision == 1 && len(data) >= sizeofInfo &&
		native.Uint16(data[offDest:])&typeLocal != 0 && native.Uint32(data[offFlags:])&invertDest == 0
}

func isExemptionEntry(e legacy.Entry) bool { return e.HasComment(ExemptionComment) }

// takesLocalAddresses reports whether an entry of PREROUTING or OUTPUT matches every local address.
// Such an entry counts as a hostPort rule, or as the jump to such rules.
func takesLocalAddresses(e legacy.Entry) bool {
	return (e.Chain == "PREROUTING" || e.Chain == "OUTPUT") && slices.ContainsFunc(e.Matches, func(match legacy.Extension) bool {
		return match.Name == "addrtype" && matchesLocalDestination(match.Revision, match.Data)
	})
}

// legacyHostPorts looks for hostPort rules in the legacy nat tables. A table that cannot be read counts as having none.
func legacyHostPorts(states []LegacyState) HostPorts {
	var found HostPorts
	for _, state := range states {
		t, _ := state.Table(natName)
		if slices.ContainsFunc(t.Entries, takesLocalAddresses) {
			found.Exist = true
			found.Unexempted = found.Unexempted || lacksExemption(t)
		}
	}
	return found
}

// lacksExemption reports whether withExemptions would change a nat table.
// An exemption is our rule that returns for a Service's flow, so that a hostPort rule does not translate the flow.
func lacksExemption(t legacy.Table) bool {
	return !slices.EqualFunc(withExemptions(t), t.Entries, func(a, b legacy.Entry) bool {
		return a.Number() == b.Number() || isExemptionEntry(a) && isExemptionEntry(b)
	})
}

func removeLegacyExemptions() error {
	has := func(t legacy.Table) bool { return slices.ContainsFunc(t.Entries, isExemptionEntry) }
	return editNAT(has, func(t legacy.Table) []legacy.Entry { return t.Without(isExemptionEntry) })
}

// editNAT edits the nat table of each family for which needed answers true. It takes the xtables lock only for such a table.
func editNAT(needed func(legacy.Table) bool, edit func(legacy.Table) []legacy.Entry) error {
	var errs []error
	for _, f := range legacy.Families {
		t, err := f.ReadTable(natName)
		if err == nil && needed(t) {
			err = f.EditTable(natName, edit)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("edit table nat of %s: %w", f.Program, err))
		}
	}
	return errors.Join(errs...)
}

// withExemptions returns the entries that a nat table should have. If a rule that matches every local address leads to a chain,
// that chain starts with the exemption. If the rule does the DNAT itself, the exemption precedes the first such rule of its chain.
func withExemptions(t legacy.Table) []legacy.Entry {
	others := t.Without(isExemptionEntry)
	targets := map[string]bool{}
	for _, e := range others {
		if takesLocalAddresses(e) && e.JumpsTo != "" {
			targets[e.JumpsTo] = true
		}
	}
	var entries []legacy.Entry
	exempted := map[string]bool{}
	for _, e := range others {
		needsOne := targets[e.Chain] && !e.IsHead() || takesLocalAddresses(e) && e.JumpsTo == ""
		if needsOne && !exempted[e.Chain] {
			entries = append(entries, exemptionRule.forLegacy(t.Family, e.Chain))
			exempted[e.Chain] = true
		}
		entries = append(entries, e)
	}
	return entries
}
