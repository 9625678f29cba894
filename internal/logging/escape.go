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

// escaper keeps text from a cluster from forging log lines or steering a
// terminal. zap leaves console messages as they are, and lets C1 controls and
// bidirectional overrides through in fields.
//
// Each Write is one entry. Its escapes are JSON's, and the runes they replace
// can only stand inside a string, so a JSON entry keeps its meaning.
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

// unsafeRune also holds for bytes that are not UTF-8, which decode as RuneError.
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
