package xtables

import (
	"errors"
	"fmt"
	"slices"
)

// MatchesLocalDestination reports whether the data of an addrtype match says "--dst-type LOCAL".
func MatchesLocalDestination(revision uint8, data []byte) bool {
	// struct xt_addrtype_info_v1 has the types of the source, those of the destination, and flags.
	const sizeofInfo, offDest, offFlags, typeLocal, invertDest = 8, 2, 4, 1 << 2, 1 << 1
	return revision == 1 && len(data) >= sizeofInfo &&
		native.Uint16(data[offDest:])&typeLocal != 0 && native.Uint32(data[offFlags:])&invertDest == 0
}

// Exemption is a rule that returns for the connections with a mark. It stands ahead of the nat rules that match every local address.
type Exemption struct {
	Mark, Mask uint32
	Comment    string // tells it from other rules
}

// ConnmarkInfo returns its struct xt_connmark_mtinfo1: the mark, its mask, and a byte to invert.
func (x Exemption) ConnmarkInfo() []byte {
	return append(native.AppendUint32(native.AppendUint32(nil, x.Mark), x.Mask), make([]byte, 8)...)
}

func (x Exemption) is(e entry) bool { return e.hasComment(x.Comment) }

// takesLocalAddresses reports whether an entry is a hostPort rule, or leads to such rules.
func takesLocalAddresses(e entry) bool {
	return (e.chain == "PREROUTING" || e.chain == "OUTPUT") && slices.ContainsFunc(e.matches, func(match extension) bool {
		return match.name == "addrtype" && MatchesLocalDestination(match.revision, match.data)
	})
}

// Check reports whether a nat table needs the exemption, and whether one lacks it. A table that cannot be read needs none.
func (x Exemption) Check(states []State) (needed, missing bool) {
	for _, state := range states {
		t, _ := state.nat.decodeFilter()
		if slices.ContainsFunc(t.entries, takesLocalAddresses) {
			needed = true
			missing = missing || x.missingFrom(t)
		}
	}
	return needed, missing
}

func (x Exemption) missingFrom(t filter) bool {
	return !slices.EqualFunc(x.addTo(t), t.entries, func(a, b entry) bool { return a.number == b.number || x.is(a) && x.is(b) })
}

// Ensure writes the exemption where it is missing.
func (x Exemption) Ensure() error {
	return editNAT(x.missingFrom, x.addTo)
}

// Remove removes the exemption wherever it is.
func (x Exemption) Remove() error {
	has := func(t filter) bool { return slices.ContainsFunc(t.entries, x.is) }
	return editNAT(has, func(t filter) []entry { return t.without(x.is) })
}

// editNAT edits the nat table of each family that needs it. It takes the lock only then.
func editNAT(needed func(filter) bool, edit func(filter) []entry) error {
	var errs []error
	for _, f := range families {
		t, err := f.readTable("nat")
		if err == nil && needed(t) {
			err = f.editTable("nat", func(t filter) ([]entry, error) { return edit(t), nil })
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("edit table nat of %s: %w", f.program, err))
		}
	}
	return errors.Join(errs...)
}

// addTo returns a table's entries with an exemption at the start of each chain that
// such a rule leads to, and ahead of such a rule that does the DNAT itself.
func (x Exemption) addTo(t filter) []entry {
	others := t.without(x.is)
	targets := map[string]bool{}
	for _, e := range others {
		if takesLocalAddresses(e) && e.jumpsTo != "" {
			targets[e.jumpsTo] = true
		}
	}
	var entries []entry
	exempted := map[string]bool{}
	for _, e := range others {
		needsOne := targets[e.chain] && !e.isHead() || takesLocalAddresses(e) && e.jumpsTo == ""
		if needsOne && !exempted[e.chain] {
			match := extension{"connmark", 1, x.ConnmarkInfo()}
			entries = append(entries, t.family.newEntry(e.chain, nil, standard(verdictReturn), match, comment(x.Comment)))
			exempted[e.chain] = true
		}
		entries = append(entries, e)
	}
	return entries
}

// NATSize is the size in bytes of the nat table of each family. It is cheap to ask
// for, and changes with nearly every edit, of which the kernel sends no notice.
type NATSize struct{ IPv4, IPv6 uint32 }

// ReadNATSize counts a table that does not exist, or cannot be read, as empty.
func ReadNATSize() NATSize { return NATSize{IPv4: ipv4.natSize(), IPv6: ipv6.natSize()} }

func (f family) natSize() uint32 {
	if !f.has("nat") {
		return 0
	}
	var info getInfo
	_ = f.withSocket(func(fd int) (err error) {
		info, err = f.readInfo(fd, "nat")
		return err
	})
	return info.Size
}
