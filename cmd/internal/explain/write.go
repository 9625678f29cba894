package explain

import (
	"io"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// Write prints an explanation as text: the findings, then NodeLines or else Lines, and then what was not seen. It leaves
// the view's age to the caller, who may print several explanations from one view. It ignores errors in writing to out.
func Write(out io.Writer, e output.Explanation) {
	var lines []output.Line
	if len(e.Findings) > 0 {
		lines = append(list("The recent traffic to "+e.Namespace+"/"+e.Name+" shows:", e.Findings), output.Line{})
	}
	if len(e.NodeLines) > 0 {
		lines = append(lines, e.NodeLines...)
	} else {
		lines = append(lines, e.Lines...)
	}
	if len(e.Unseen) > 0 {
		lines = append(lines, output.Line{})
		lines = append(lines, list("This explanation could not see:", e.Unseen)...)
	}
	WriteLines(out, lines)
}

func list(title string, items []string) []output.Line {
	lines := []output.Line{{Text: title}}
	for _, item := range items {
		lines = append(lines, output.Line{Depth: 1, Text: item})
	}
	return lines
}

// deepest bounds the indentation, since lines may come from another program.
const deepest = 8

// WriteLines prints lines with their indentation. It escapes control characters, so a line may hold any text from the
// cluster.
func WriteLines(out io.Writer, lines []output.Line) {
	for _, line := range lines {
		_, _ = io.WriteString(out, strings.Repeat("  ", min(max(line.Depth, 0), deepest))+logging.Line(line.Text)+"\n")
	}
}
