package dump

import (
	"cmp"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// style is the parameter of an ANSI "select graphic rendition".
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	yellow style = "33"
	cyan   style = "36"
)

// grid aligns rows of text. Unlike text/tabwriter, it can colour them.
type grid struct {
	rows   []row
	widths []int
}

type row struct {
	style style
	cells []string
}

// add adds a row, and keeps the slice of cells. It escapes control characters, so a cell may hold any text from
// the cluster.
func (g *grid) add(s style, cells ...string) {
	for i, cell := range cells {
		if i == len(g.widths) {
			g.widths = append(g.widths, 0)
		}
		cells[i] = logging.Line(cell)
		g.widths[i] = max(g.widths[i], utf8.RuneCountInString(cells[i]))
	}
	g.rows = append(g.rows, row{s, cells})
}

func (g *grid) write(out io.Writer, colour bool) {
	for _, r := range g.rows {
		var padded strings.Builder
		for i, cell := range r.cells {
			padded.WriteString(cell)
			padded.WriteString(strings.Repeat(" ", g.widths[i]+2-utf8.RuneCountInString(cell)))
		}
		line := strings.TrimRight(padded.String(), " ")
		if colour && r.style != plain {
			line = "\x1b[" + string(r.style) + "m" + line + "\x1b[0m"
		}
		_, _ = io.WriteString(out, line+"\n")
	}
}

func orDash(text string) string { return cmp.Or(text, "-") }

// writeLine prints one line. It escapes control characters, so text may hold anything from the cluster.
func writeLine(out io.Writer, text string) { _, _ = io.WriteString(out, logging.Line(text)+"\n") }
