package legacy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
)

var native = binary.NativeEndian

// Offsets in struct ipt_entry, after its struct ipt_ip, and in struct xt_entry_match, which is also a target's header.
const (
	offTargetOffset = 4
	offNextOffset   = 6

	offName           = 2
	offRevision       = 31
	sizeofEntryHeader = 32
	entryAlign        = 8
)

// The verdicts of the standard target. A verdict that is not negative is the offset to jump to.
const (
	VerdictDrop   = -1
	VerdictAccept = -2
	VerdictReturn = -5
)

var errMalformed = errors.New("the table is not in the form of a 64-bit kernel")

// Entry is a rule, a chain's policy, or the head of a chain that is not built in.
type Entry struct {
	offset    int // in its table
	Raw       []byte
	Selective bool // it names an address, an interface or a protocol
	Matches   []Extension
	Target    Extension

	Chain   string // the chain that holds it
	JumpsTo string // the chain that it jumps or goes to, if any
	number  int    // in its table, from 1; 0 if it is not written yet
}

// Extension is a match or a target.
type Extension struct {
	Name     string
	Revision uint8
	Data     []byte // its C struct
}

func cString(b []byte) string {
	s, _, _ := bytes.Cut(b, []byte{0})
	return string(s)
}

// decodeEntries splits a table. The entries share its bytes.
func (f Family) decodeEntries(table []byte) ([]Entry, error) {
	var entries []Entry
	for offset := 0; offset < len(table); {
		rest := table[offset:]
		if len(rest) < f.sizeofEntry {
			return nil, errMalformed
		}
		size := int(native.Uint16(rest[f.sizeofIP+offNextOffset:]))
		targetAt := int(native.Uint16(rest[f.sizeofIP+offTargetOffset:]))
		if targetAt < f.sizeofEntry || targetAt >= size || size > len(rest) {
			return nil, errMalformed
		}
		matches, matchesErr := decodeExtensions(rest[f.sizeofEntry:targetAt])
		targets, targetErr := decodeExtensions(rest[targetAt:size])
		if matchesErr != nil || targetErr != nil || len(targets) != 1 {
			return nil, errMalformed
		}
		entries = append(entries, Entry{
			offset: offset, number: len(entries) + 1, Raw: rest[:size], Matches: matches, Target: targets[0],
			Selective: slices.Max(rest[:f.sizeofIP]) != 0,
		})
		offset += size
	}
	return entries, nil
}

func decodeExtensions(b []byte) ([]Extension, error) {
	var found []Extension
	for len(b) > 0 {
		if len(b) < sizeofEntryHeader {
			return nil, errMalformed
		}
		size := int(native.Uint16(b))
		if size < sizeofEntryHeader || size > len(b) {
			return nil, errMalformed
		}
		found = append(found, Extension{cString(b[offName:offRevision]), b[offRevision], b[sizeofEntryHeader:size]})
		b = b[size:]
	}
	return found, nil
}

// NewEntry returns an entry for a chain. It names no address, device or protocol, so only its matches select packets.
func (f Family) NewEntry(chain string, target Extension, matches ...Extension) Entry {
	raw := make([]byte, f.sizeofEntry)
	for _, match := range matches {
		raw = match.appendTo(raw)
	}
	targetAt := len(raw)
	raw = target.appendTo(raw)
	native.PutUint16(raw[f.sizeofIP+offTargetOffset:], uint16(targetAt))
	native.PutUint16(raw[f.sizeofIP+offNextOffset:], uint16(len(raw)))
	target.Data = raw[targetAt+sizeofEntryHeader:]
	return Entry{Chain: chain, Raw: raw, Matches: matches, Target: target}
}

// Standard returns the standard target, with one of the Verdict constants.
func Standard(verdict int32) Extension {
	return Extension{Data: native.AppendUint32(nil, uint32(verdict))}
}

func (x Extension) appendTo(b []byte) []byte {
	raw := make([]byte, (sizeofEntryHeader+len(x.Data)+entryAlign-1)&^(entryAlign-1))
	native.PutUint16(raw, uint16(len(raw)))
	copy(raw[offName:], x.Name)
	raw[offRevision] = x.Revision
	copy(raw[sizeofEntryHeader:], x.Data)
	return append(b, raw...)
}

// Verdict returns the verdict of an entry that has the standard target.
func (e Entry) Verdict() (verdict int, ok bool) {
	if e.Target.Name != "" || len(e.Target.Data) < 4 {
		return 0, false
	}
	return int(int32(native.Uint32(e.Target.Data))), true
}

// LeadsOn reports whether the entry's verdict is an offset. That is the offset of a chain or, in a rule without a target, of the next entry.
func (e Entry) LeadsOn() bool {
	verdict, ok := e.Verdict()
	return ok && verdict >= 0
}

// headTarget is the target of a chain's head, where it has the chain's name, and of a table's last entry.
const headTarget = "ERROR"

// IsHead reports whether the entry is no rule, but the start of a chain or the end of the table.
func (e Entry) IsHead() bool { return e.Target.Name == headTarget }

// Content returns a string that identifies an entry. It does not depend on the entry's position or counters.
func (f Family) Content(e Entry) string {
	end := len(e.Raw)
	if e.LeadsOn() {
		end -= len(e.Target.Data)
	}
	return string(e.Raw[:f.sizeofIP]) + string(e.Raw[f.sizeofEntry:end]) + e.JumpsTo
}

// HasVerdict reports whether the entry has the standard target with this verdict.
func (e Entry) HasVerdict(want int) bool {
	verdict, ok := e.Verdict()
	return ok && verdict == want
}

// Conditions returns the matches other than comments.
func (e Entry) Conditions() []Extension {
	return slices.DeleteFunc(slices.Clone(e.Matches), func(match Extension) bool { return match.Name == "comment" })
}

// HasComment reports whether the entry has a comment with exactly this text.
func (e Entry) HasComment(text string) bool {
	return slices.ContainsFunc(e.Matches, func(match Extension) bool { return match.Name == "comment" && cString(match.Data) == text })
}

// Comment returns the match "comment", which matches every packet.
func Comment(text string) Extension {
	const sizeofCommentInfo = 256
	data := make([]byte, sizeofCommentInfo)
	copy(data, text)
	return Extension{Name: "comment", Data: data}
}

// NewJump returns an entry for one chain that sends the matching packets to another chain.
func (f Family) NewJump(chain, to string, matches ...Extension) Entry {
	jump := f.NewEntry(chain, Standard(0), matches...) // rewrite fills in the offset
	jump.JumpsTo = to
	return jump
}

// NewChain returns all entries of a chain that is not built in: its head, the rules, and a final return.
func (f Family) NewChain(name string, rules []Entry) []Entry {
	const sizeofErrorName = 30
	head := Extension{Name: headTarget, Data: make([]byte, sizeofErrorName)}
	copy(head.Data, name)
	return slices.Concat([]Entry{f.NewEntry(name, head)}, rules, []Entry{f.NewEntry(name, Standard(VerdictReturn))})
}

// Number returns the entry's position in the table that it was read from, counted from 1. It is 0 for a new entry.
func (e Entry) Number() int { return e.number }
