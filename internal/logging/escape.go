package logging

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// escaper escapes the unprintable characters in each log entry, so that text from a cluster cannot forge log
// lines or control a terminal. zap's console encoder does not escape the message at all. In fields, zap does
// not escape C1 controls or bidirectional overrides.
//
// Each Write must be one entry. A JSON entry keeps its meaning, because the escapes are valid JSON and the
// escaped characters occur only inside strings.
type escaper struct{ w io.Writer }

func (e escaper) Write(entry []byte) (int, error) {
	line := bytes.TrimSuffix(entry, []byte("\n"))
	if !bytes.ContainsFunc(line, unsafeRune) {
		return e.w.Write(entry)
	}
	var out []byte
	for _, r := range string(line) {
		switch {
		case r == '\n':
			out = append(out, `\n`...)
		case unsafeRune(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	if _, err := e.w.Write(append(out, '\n')); err != nil {
		return 0, err
	}
	return len(entry), nil
}

// unsafeRune reports whether r must be escaped. Bytes that are not UTF-8 decode as RuneError, so they are
// escaped too.
func unsafeRune(r rune) bool {
	return r == utf8.RuneError || !unicode.IsGraphic(r)
}

// Line makes text, which may come from a cluster, safe to print as one line on a terminal.
func Line(text string) string {
	if !strings.ContainsFunc(text, unsafeRune) {
		return text
	}
	var line strings.Builder
	_, _ = escaper{&line}.Write([]byte(strings.ReplaceAll(text, "\n", "; ") + "\n"))
	return strings.TrimSuffix(line.String(), "\n")
}
