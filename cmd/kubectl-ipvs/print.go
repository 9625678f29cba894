package main

import (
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
