// Package yamlfile reads the YAML and JSON files that people write for
// Kubernetes, and ties every error to a line of the file.
package yamlfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxDepth is how deeply maps and lists may nest.
	maxDepth = 64
	// maxAliasBytes is roughly how much text the aliases of one file may expand to.
	maxAliasBytes = 8 << 20
)

// Document is one document of a file, converted to JSON.
type Document struct {
	Line int // where its content starts, counted from 1
	JSON []byte

	// lines maps field paths to lines of the file. It is built on first use,
	// since only a faulty document needs it.
	lines func() map[string]int
	path  string // of this document within lines; see Part
}

// Error is a fault at a line of a file.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

func errorAt(line int, format string, args ...any) *Error {
	return &Error{Line: line, Message: fmt.Sprintf(format, args...)}
}

func errTooDeep(line int) *Error {
	return errorAt(line, "nested more than %d levels deep", maxDepth)
}

// Read loads and parses a file. Its errors name the file.
func Read(path string, maxBytes int64) ([]Document, error) {
	data, err := Load(path, maxBytes)
	if err != nil {
		return nil, err
	}
	docs, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return docs, nil
}

// Load returns the content of a file, and refuses one of more than maxBytes.
func Load(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > maxBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", path, maxBytes)
	}
	return data, nil
}

// Parse returns the documents in data that are not empty. Data is UTF-8, or
// UTF-16 with a byte-order mark. A fault in it is returned as an *Error.
func Parse(data []byte) ([]Document, error) {
	text, err := normalize(data)
	if err != nil {
		return nil, err
	}
	var docs []Document
	aliasBudget := maxAliasBytes
	for _, section := range split(text) {
		found, err := section.parse(&aliasBudget)
		if err != nil {
			return nil, err
		}
		for _, doc := range found {
			if string(doc.JSON) != "null" {
				docs = append(docs, doc)
			}
		}
	}
	return docs, nil
}

// normalize returns a copy of data in UTF-8, with plain line feeds and no byte-order mark.
func normalize(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, errorAt(1, "cannot decode the text: %v", err)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n")) // a line break in YAML too
	// Joining files with cat leaves their marks in the middle.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.ContainsFunc(line, isControl) {
			return nil, errorAt(number, "holds bytes that are not text; save the file as UTF-8")
		}
	}
	return text, nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }

// section is the text between two document markers.
type section struct {
	text []byte
	line int // of the file, at which text starts
}

// split cuts text at YAML's document markers, and blanks them out in place.
// Each section can then be JSON or YAML on its own.
func split(text []byte) []section {
	var sections []section
	start, startLine, offset, number := 0, 1, 0, 0
	for line := range bytes.Lines(text) {
		number++
		switch {
		case startsWithWord(line, "---"), startsWithWord(line, "..."):
			sections = append(sections, section{text: text[start:offset], line: startLine})
			start, startLine = offset, number
			copy(line, "   ")
		case startsWithWord(line, "%YAML"):
			line[0] = '#'
		}
		offset += len(line)
	}
	return append(sections, section{text: text[start:], line: startLine})
}

func startsWithWord(line []byte, word string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(word))
	return ok && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n')
}

func (s section) parse(aliasBudget *int) ([]Document, error) {
	inside, braced := bytes.CutPrefix(bytes.TrimSpace(s.text), []byte("{"))
	if !braced {
		return s.parseYAML(aliasBudget)
	}
	docs, jsonErr := s.parseJSON()
	if jsonErr == nil {
		return docs, nil
	}
	// YAML's flow style starts with a brace too. A quoted first key tells which
	// of the two was meant, and so which error will help.
	docs, err := s.parseYAML(aliasBudget)
	if err != nil && bytes.HasPrefix(bytes.TrimSpace(inside), []byte(`"`)) {
		return nil, jsonErr
	}
	return docs, err
}
