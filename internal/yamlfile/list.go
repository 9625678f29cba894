package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
)

// itemsKey holds the objects of a Kubernetes List.
const itemsKey = "items"

// Items returns the items of a List, as documents with their lines in the file. Do not decode the field "items"
// instead, because that field is empty in the JSON of a YAML List that has more than maxEntries entries.
func (d Document) Items() ([]Document, error) {
	if d.items != nil {
		return d.items, nil
	}
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := d.DecodeKnown(&list); err != nil {
		return nil, err
	}
	_, nodes, _ := child(d.tree(), itemsKey)
	items := make([]Document, len(list.Items))
	for i, raw := range list.Items {
		items[i] = Document{Line: d.Line, json: raw}
		if nodes != nil && len(nodes.Content) == len(items) { // the counts can differ if the items come from an alias
			items[i] = Document{Line: d.source.lineOf(nodes.Content[i]), json: raw, source: d.source, node: nodes.Content[i]}
		}
	}
	return items, nil
}

// In a List in YAML's block style, itemsStart finds the dash of the first item, and itemsEnd finds the key
// after the last item.
var (
	itemsStart = regexp.MustCompile(`^items:(?:[ \t]*(?:#.*)?\n)+( *-)\s`)
	itemsEnd   = regexp.MustCompile(`\n(?:[^-#\s]|-\S)`)
)

// parseLongList parses a List that has more than maxEntries entries, one item at a time. kubectl's output for a large
// cluster then needs memory only for its text and for the tree of its largest object. parseLongList fails unless the
// section is a List in YAML's block style.
func (s section) parseLongList(left *budget) ([]Document, error) {
	key := bytes.Index(s.text, []byte("\nitems:")) + 1 // 0 if not found, since the key may be on the first line
	match := itemsStart.FindSubmatchIndex(s.text[key:])
	if match == nil {
		return nil, errTooManyEntries(s.line)
	}
	start := key + match[2]
	end := len(s.text)
	dash := string(s.text[key+match[2] : key+match[3]])
	if next := itemsEnd.FindIndex(s.text[start:]); next != nil {
		end = start + next[0] + 1
	}
	items := section{text: s.text[start:end], line: s.line + countLines(s.text[:start])}
	// Replace the items with empty lines, so that the text after the items keeps its line numbers.
	s.text = slices.Concat(s.text[:start], bytes.Repeat([]byte("\n"), countLines(items.text)), s.text[end:])
	if s.entries() > maxEntries {
		return nil, errTooManyEntries(s.line)
	}
	var parts []section
	for part := range items.split(dash) {
		if len(parts) > maxDocuments {
			return nil, errTooManyDocuments(part.line)
		}
		parts = append(parts, part)
	}
	list, err := s.parseYAML(left)
	for i := 0; err == nil && i < len(parts); i++ {
		var item []Document
		item, err = parts[i].parseYAML(left)
		list[0].items = append(list[0].items, item...)
	}
	if fault, ok := errors.AsType[*Error](err); ok && strings.HasPrefix(fault.message, "unknown anchor") {
		fault.message += "; in a List this long, an alias and its anchor must be in one item"
	}
	return list, err
}
