package xtables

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

// The verdicts of the standard target. One of 0 or more is the offset to jump to.
const (
	verdictDrop   = -1
	verdictAccept = -2
	verdictReturn = -5
)

var errMalformed = errors.New("the table is not in the form of a 64-bit kernel")

// entry is a rule, a chain's policy, or the head of a chain that is not built in.
type entry struct {
	offset    int // in its table
	raw       []byte
	selective bool // it names an address, an interface or a protocol
	matches   []extension
	target    extension

	chain   string // that holds it
	jumpsTo string // a chain, if any
	number  int    // in its table, from 1; 0 if it is not written yet
}

// extension is a match or a target.
type extension struct {
	name     string
	revision uint8
	data     []byte
}

func cString(b []byte) string {
	s, _, _ := bytes.Cut(b, []byte{0})
	return string(s)
}

// decodeEntries splits a table. The entries share its bytes.
func (f family) decodeEntries(table []byte) ([]entry, error) {
	var entries []entry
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
		entries = append(entries, entry{
			offset: offset, number: len(entries) + 1, raw: rest[:size], matches: matches, target: targets[0],
			selective: slices.Max(rest[:f.sizeofIP]) != 0,
		})
		offset += size
	}
	return entries, nil
}

func decodeExtensions(b []byte) ([]extension, error) {
	var found []extension
	for len(b) > 0 {
		if len(b) < sizeofEntryHeader {
			return nil, errMalformed
		}
		size := int(native.Uint16(b))
		if size < sizeofEntryHeader || size > len(b) {
			return nil, errMalformed
		}
		found = append(found, extension{cString(b[offName:offRevision]), b[offRevision], b[sizeofEntryHeader:size]})
		b = b[size:]
	}
	return found, nil
}

// newEntry returns an entry for a chain. ip is its struct ipt_ip, or nil for any packet.
func (f family) newEntry(chain string, ip []byte, target extension, matches ...extension) entry {
	raw := make([]byte, f.sizeofEntry)
	copy(raw, ip)
	for _, match := range matches {
		raw = match.appendTo(raw)
	}
	targetAt := len(raw)
	raw = target.appendTo(raw)
	native.PutUint16(raw[f.sizeofIP+offTargetOffset:], uint16(targetAt))
	native.PutUint16(raw[f.sizeofIP+offNextOffset:], uint16(len(raw)))
	target.data = raw[targetAt+sizeofEntryHeader:]
	return entry{chain: chain, raw: raw, matches: matches, target: target}
}

func standard(verdict int32) extension {
	return extension{data: native.AppendUint32(nil, uint32(verdict))}
}

func (x extension) appendTo(b []byte) []byte {
	raw := make([]byte, (sizeofEntryHeader+len(x.data)+entryAlign-1)&^(entryAlign-1))
	native.PutUint16(raw, uint16(len(raw)))
	copy(raw[offName:], x.name)
	raw[offRevision] = x.revision
	copy(raw[sizeofEntryHeader:], x.data)
	return append(b, raw...)
}

// verdict returns the verdict of an entry that has the standard target.
func (e entry) verdict() (verdict int, ok bool) {
	if e.target.name != "" || len(e.target.data) < 4 {
		return 0, false
	}
	return int(int32(native.Uint32(e.target.data))), true
}

// leadsOn reports whether the verdict is an offset: that of a chain or, in a rule that only counts, of the next entry.
func (e entry) leadsOn() bool {
	verdict, ok := e.verdict()
	return ok && verdict >= 0
}

// headTarget is the target of a chain's head, where it has the chain's name, and of a table's last entry.
const headTarget = "ERROR"

func (e entry) isHead() bool { return e.target.name == headTarget }

// content tells an entry from others, wherever it stands and whatever it has counted.
func (f family) content(e entry) string {
	end := len(e.raw)
	if e.leadsOn() {
		end -= len(e.target.data)
	}
	return string(e.raw[:f.sizeofIP]) + string(e.raw[f.sizeofEntry:end]) + e.jumpsTo
}

func (e entry) hasVerdict(want int) bool {
	verdict, ok := e.verdict()
	return ok && verdict == want
}

// conditions returns the matches other than comments.
func (e entry) conditions() []extension {
	return slices.DeleteFunc(slices.Clone(e.matches), func(match extension) bool { return match.name == "comment" })
}

func (e entry) hasComment(text string) bool {
	return slices.ContainsFunc(e.matches, func(match extension) bool { return match.name == "comment" && cString(match.data) == text })
}

func comment(text string) extension {
	const sizeofCommentInfo = 256
	data := make([]byte, sizeofCommentInfo)
	copy(data, text)
	return extension{name: "comment", data: data}
}
