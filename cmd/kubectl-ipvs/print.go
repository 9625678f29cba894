package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// Commands print only through the functions of this file. These escape every character that a terminal would not show as
// text, because names and messages come from the cluster.

// printLine formats and prints one line.
func printLine(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, logging.Line(fmt.Sprintf(format, args...)))
}

// printTable prints rows with their columns aligned.
func printTable(out io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = logging.Line(cell)
		}
		fmt.Fprintln(table, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	table.Flush()
}

// printJSON prints an indented JSON document. The escapes that it adds are valid JSON.
func printJSON[T any](out io.Writer, document T) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(out, logging.Line(strings.TrimSuffix(line, "\n"))); err != nil {
			return err
		}
	}
	return nil
}

// plural returns a count with its noun, as in "1 node" and "2 nodes".
func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// maxListed is how many names a line of text lists. JSON always has all names.
const maxListed = 5

// abridged joins the first maxListed names, and counts the others.
func abridged(names []string) string {
	if len(names) <= maxListed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
}

func orDash(text string) string { return cmp.Or(text, "-") }
