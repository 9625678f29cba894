//go:build cluster

package cluster

import (
	"flag"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

var picturesFolder = flag.String("pictures", "", "the absolute path of the folder in which TestPlugin writes kubectl-ipvs.svg")

// The picture must fit the README's first screen.
const (
	pictureColumns = 110
	pictureLines   = 25
)

// The picture's measures, in pixels. Common monospace fonts are at most 0.61 times as wide as their size.
const (
	fontSize    = 13
	columnWidth = 8
	lineHeight  = 17
	margin      = 14
)

// The picture has its own dark background, so it looks the same on a light page and on a dark page.
const (
	backgroundColour = "#161b22"
	borderColour     = "#6e7681"
	textColour       = "#e6edf3"
	commandColour    = "#7ee787"
	findingColour    = "#f2cc60"
)

// drawsPluginPicture draws how the plug-in finds a wrong targetPort. It writes the picture only if -pictures is given.
func (l *lab) drawsPluginPicture(t *testing.T) {
	const line = "explain -n shop search"
	out, status := l.plugin(t, controlplane.AdminKubeconfig, line)
	if status != exitFindings || !strings.Contains(out, "Check the Service's targetPort") {
		t.Fatalf("the exit status is %d, and the picture would not show the wrong targetPort", status)
	}
	rows := terminalRows("kubectl ipvs "+line, out)
	if len(rows) > pictureLines {
		t.Fatalf("the picture has %d lines, want at most %d", len(rows), pictureLines)
	}
	if *picturesFolder != "" {
		must(t, os.WriteFile(filepath.Join(*picturesFolder, "kubectl-ipvs.svg"), []byte(terminalSVG(rows)), 0o644))
	}
}

// A terminalRow is one line of the picture.
type terminalRow struct{ text, colour string }

// terminalRows returns a command and its output, with long lines wrapped. The findings get their own colour.
func terminalRows(command, output string) []terminalRow {
	rows := []terminalRow{{"$ " + command, commandColour}}
	colour := textColour
	for line := range strings.SplitSeq(strings.TrimRight(output, "\n"), "\n") {
		if line == "Findings:" {
			colour = findingColour
		}
		for _, text := range wrapLine(line) {
			rows = append(rows, terminalRow{text, colour})
		}
	}
	return rows
}

// wrapLine breaks a line at spaces, and indents the continuation. It does not break a word that is too long.
func wrapLine(line string) (lines []string) {
	indent := strings.Repeat(" ", len(line)-len(strings.TrimLeft(line, " "))+2)
	for len(line) > pictureColumns {
		space := strings.LastIndexByte(line[:pictureColumns+1], ' ')
		if space <= len(indent) {
			break
		}
		lines = append(lines, line[:space])
		line = indent + line[space+1:]
	}
	return append(lines, line)
}

func terminalSVG(rows []terminalRow) string {
	width := pictureColumns*columnWidth + 2*margin
	height := len(rows)*lineHeight + 2*margin
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d"`, width, height)
	fmt.Fprintf(&svg, ` font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="%d">`+"\n", fontSize)
	fmt.Fprintf(&svg, `<rect x="0.5" y="0.5" width="%d" height="%d" rx="6" fill="%s" stroke="%s"/>`+"\n", width-1, height-1, backgroundColour, borderColour)
	for i, row := range rows {
		if row.text != "" {
			fmt.Fprintf(&svg, `<text x="%d" y="%d" fill="%s" xml:space="preserve">%s</text>`+"\n", margin, margin+fontSize+i*lineHeight, row.colour, html.EscapeString(row.text))
		}
	}
	return svg.String() + "</svg>\n"
}
