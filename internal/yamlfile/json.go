package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
)

// parseJSON reads the section as a series of JSON values.
func (s section) parseJSON() ([]Document, error) {
	var docs []Document
	decoder := json.NewDecoder(bytes.NewReader(s.text))
	counter := lineCounter{section: s}
	for {
		var raw json.RawMessage
		var syntax *json.SyntaxError
		switch err := decoder.Decode(&raw); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case errors.As(err, &syntax):
			return nil, s.jsonError(&counter, syntax)
		case err != nil:
			return nil, errorAt(counter.at(len(bytes.TrimRight(s.text, " \t\n"))), "the JSON ends too early")
		}
		value := section{text: raw, line: counter.at(int(decoder.InputOffset()) - len(raw))}
		if err := value.walkJSON(func(string, int, int) {}); err != nil {
			return nil, err
		}
		docs = append(docs, Document{Line: value.line, JSON: raw, lines: sync.OnceValue(value.jsonLines)})
	}
}

func (s section) jsonError(counter *lineCounter, syntax *json.SyntaxError) *Error {
	line := counter.at(min(int(syntax.Offset)-1, len(s.text)))
	if strings.HasSuffix(syntax.Error(), "exceeded max depth") {
		return errTooDeep(line)
	}
	return &Error{Line: line, Message: syntax.Error()}
}

// jsonLines maps each field path of the section to its line.
func (s section) jsonLines() map[string]int {
	lines := map[string]int{}
	// The section has been walked once without an error.
	_ = s.walkJSON(func(path string, line, _ int) { lines[path] = line })
	return lines
}

// walkJSON visits each value of a section that holds one valid JSON value,
// with the offset at which its first token ends. It refuses duplicate keys and
// deep nesting.
func (s section) walkJSON(visit func(path string, line, offset int)) error {
	w := jsonWalker{decoder: json.NewDecoder(bytes.NewReader(s.text)), counter: lineCounter{section: s}, visit: visit}
	w.decoder.UseNumber()
	return w.value("", 0)
}

type jsonWalker struct {
	decoder *json.Decoder
	counter lineCounter
	visit   func(path string, line, offset int)
}

func (w *jsonWalker) line() int { return w.counter.at(int(w.decoder.InputOffset())) }

func (w *jsonWalker) value(path string, depth int) error {
	token, err := w.decoder.Token()
	if err != nil {
		return err
	}
	w.visit(path, w.line(), int(w.decoder.InputOffset()))
	opening, nested := token.(json.Delim)
	switch {
	case !nested:
		return nil
	case depth == maxDepth:
		return errTooDeep(w.line())
	case opening == '{':
		err = w.members(path, depth+1)
	default:
		for i := 0; err == nil && w.decoder.More(); i++ {
			err = w.value(indexPath(path, i), depth+1)
		}
	}
	if err == nil {
		_, err = w.decoder.Token()
	}
	return err
}

func (w *jsonWalker) members(path string, depth int) error {
	seen := map[string]int{}
	for w.decoder.More() {
		token, err := w.decoder.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		if first, ok := seen[key]; ok {
			return errDuplicate(w.line(), key, first)
		}
		seen[key] = w.line()
		if err := w.value(joinPath(path, key), depth); err != nil {
			return err
		}
	}
	return nil
}

// lineCounter turns rising offsets in a section into lines of the file.
type lineCounter struct {
	section
	offset int
}

func (c *lineCounter) at(offset int) int {
	if offset > c.offset {
		c.line += countLines(c.text[c.offset:offset])
		c.offset = offset
	}
	return c.line
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }
