// Package yamlfile reads the YAML and JSON files that people write for Kubernetes. Libraries parse and decode
// the files. This package adds two things that the libraries lack: limits that apply before a document is
// built in memory, and a line number in each error.
package yamlfile

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Document is one document of a file, or one item of a List, converted to JSON.
type Document struct {
	Line int // where its content starts, counted from 1
	json []byte

	// source is the document's text. It is parsed again only to find the line of a faulty field. For a List
	// item that was parsed with its List, source is the List's text, and node is the item's place in the
	// List's tree.
	source section
	node   *yamlv3.Node
	items  []Document // the items of a JSON List or a long YAML List, each parsed alone
}

// Error is a fault at a line of a file.
type Error struct {
	Line    int
	message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.message) }

// Errorf returns a fault at a line.
func Errorf(line int, format string, args ...any) *Error {
	return &Error{Line: line, message: fmt.Sprintf(format, args...)}
}

// Load returns the content of a file. It refuses a file of more than maxBytes.
func Load(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if int64(len(data)) > maxBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes", path, maxBytes)
	}
	return data, err
}

// Parse returns the non-empty documents in data. The data is UTF-8, or UTF-16 with a byte-order mark. A fault
// in the data is returned as an *Error.
func Parse(data []byte) ([]Document, error) {
	text, err := normalize(data)
	if err != nil {
		return nil, err
	}
	var docs []Document
	left := budget{aliasBytes: maxAliasBytes, documents: maxDocuments}
	for part := range (section{text: text, line: 1}).split("---", "...") {
		found, err := part.parse(&left)
		if err != nil {
			return nil, err
		}
		docs = append(docs, found...)
	}
	return slices.DeleteFunc(docs, func(doc Document) bool { return string(doc.json) == "null" }), nil
}

// normalize returns a copy of data in UTF-8, with plain line feeds and no byte-order mark. It turns a %YAML directive
// into a comment. It rejects invalid UTF-8, and the control characters that isControl matches.
func normalize(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, Errorf(1, "cannot decode the text: %v", err)
	}
	// YAML counts a lone CR as a line break too. Joining files with cat leaves a byte-order mark at the start
	// of a line.
	for _, lineEnd := range []string{"\r\n", "\r", "\n\ufeff"} {
		if bytes.Contains(text, []byte(lineEnd)) { // ReplaceAll copies the text even if nothing matches
			text = bytes.ReplaceAll(text, []byte(lineEnd), []byte("\n"))
		}
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.ContainsFunc(line, isControl) {
			return nil, Errorf(number, "holds bytes that are not text; save the file as UTF-8")
		}
		if startsWithWord(line, "%YAML") { // make it a comment: yaml_parser_process_directives accepts only version 1.1
			line[0] = '#'
		}
	}
	return text, nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }

// section is a part of a file's text.
type section struct {
	text []byte
	line int // the line of the file at which text starts
}

// split cuts the section before each line that starts with one of the markers, and overwrites the marker with
// spaces. Each part can then be parsed on its own, as JSON or as YAML. apimachinery's YAMLReader does not fit:
// it gives no line numbers, and rejects text after a marker.
func (s section) split(markers ...string) iter.Seq[section] {
	return func(yield func(section) bool) {
		part := section{text: s.text[:0], line: s.line}
		number := s.line
		for line := range bytes.Lines(s.text) {
			if i := slices.IndexFunc(markers, func(marker string) bool { return startsWithWord(line, marker) }); i >= 0 {
				if !yield(part) {
					return
				}
				part = section{text: part.text[len(part.text):], line: number}
				copy(line, strings.Repeat(" ", len(markers[i])))
			}
			part.text = part.text[:len(part.text)+len(line)]
			number++
		}
		yield(part)
	}
}

func startsWithWord(line []byte, word string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(word))
	return ok && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n')
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

var jsonStart = regexp.MustCompile(`^\s*\{\s*["}]`)

func (s section) parse(left *budget) ([]Document, error) {
	if !jsonStart.Match(s.text) {
		return s.parseYAML(left)
	}
	before := *left
	docs, err := s.parseJSON(left)
	if err != nil {
		// YAML's flow style can start like JSON, and kubectl reads it.
		*left = before
		if docs, err := s.parseYAML(left); err == nil {
			return docs, nil
		}
	}
	return docs, err
}
