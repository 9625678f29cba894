package yamlfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// jsonParser reads the tokens of encoding/json to enforce the limits, count lines and reject duplicate keys.
// encoding/json does none of these.
type jsonParser struct {
	*json.Decoder
	section // section.line is the line of the byte at offset
	offset  int
	left    *budget
}

// parseJSON reads the section as a series of JSON values.
func (s section) parseJSON(left *budget) (docs []Document, err error) {
	p := jsonParser{Decoder: json.NewDecoder(bytes.NewReader(s.text)), section: s, left: left}
	p.UseNumber()
	for end := len(bytes.TrimRight(s.text, " \t\n")); err == nil && int(p.InputOffset()) < end; {
		err = p.document(&docs, 0)
	}
	return docs, err
}

func (p *jsonParser) token() (json.Token, error) {
	token, err := p.Token()
	end := int(p.InputOffset())
	p.line += countLines(p.text[p.offset:end])
	p.offset = end
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, Errorf(p.line, "the JSON ends too early")
	case err != nil:
		return nil, Errorf(p.line, "%v", err)
	}
	return token, nil
}

// document appends a document, or an item of a List, to docs.
func (p *jsonParser) document(docs *[]Document, depth int) error {
	rest := bytes.TrimLeft(bytes.TrimPrefix(p.text[p.InputOffset():], []byte(",")), " \t\n")
	start := len(p.text) - len(rest)
	doc := Document{Line: p.line + countLines(p.text[p.offset:start])}
	if err := cmp.Or(p.left.takeDocument(doc.Line), p.value(&doc, new(int), depth, false)); err != nil {
		return err
	}
	doc.json = p.text[start:p.offset]
	doc.source = section{text: doc.json, line: doc.Line}
	*docs = append(*docs, doc)
	return nil
}

// value reads one JSON value of doc, and adds its keys and list entries to *entries. If isItems is set, the value is
// the top-level field "items". If that value is a list, each item becomes a document of its own, and does not count in
// *entries.
func (p *jsonParser) value(doc *Document, entries *int, depth int, isItems bool) error {
	token, err := p.token()
	opening, nested := token.(json.Delim)
	if !nested {
		return err
	}
	if depth == maxDepth {
		return errTooDeep(p.line)
	}
	for keys := (keyLines{}); err == nil && p.More(); {
		switch {
		case isItems && opening == '[':
			err = p.document(&doc.items, depth+1)
			continue
		case *entries == maxEntries:
			return errTooManyEntries(doc.Line)
		case opening == '{':
			if token, err = p.token(); err != nil {
				return err
			}
			err = keys.add(fmt.Sprint(token), p.line)
		}
		*entries++
		err = cmp.Or(err, p.value(doc, entries, depth+1, depth == 0 && token == itemsKey))
	}
	if err == nil {
		_, err = p.token()
	}
	return err
}
