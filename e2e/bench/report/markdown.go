package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Markdown returns the figures, the targets, the failures and the set-up.
func (r *Run) Markdown() string {
	var b strings.Builder
	row := func(cells ...string) { fmt.Fprintf(&b, "| %s |\n", strings.Join(cells, " | ")) }
	head := func(cells ...string) {
		row(cells...)
		b.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
	}

	b.WriteString("Medians, with the range and the number of repeats.\n\n")
	columns := []string{"Figure", "Services"}
	for _, c := range contenders {
		columns = append(columns, string(c))
	}
	head(columns...)
	for _, f := range figures {
		for _, n := range r.sizes() {
			cells := make([]string, len(contenders))
			for column, c := range contenders {
				cells[column] = r.spread(f, c, n)
			}
			if strings.Join(cells, "") != "" {
				row(append([]string{f.String(), fmt.Sprint(n)}, cells...)...)
			}
		}
	}

	// compare writes a row for each figure that the contender other has.
	compare := func(one, other Contender) {
		for _, f := range figures {
			for _, n := range r.sizes() {
				if cell := r.spread(f, other, n); cell != "" {
					row(f.String(), fmt.Sprint(n), r.spread(f, one, n), cell, ratio(r.median(f, one, n), r.median(f, other, n)))
				}
			}
		}
	}
	if slices.ContainsFunc(r.Results, isOfReleased) {
		fmt.Fprintf(&b, "\nAgainst %s. The ratio is of the medians.\n\n", r.releasedName())
		head("Figure", "Services", string(Ours), r.releasedName(), "Ours / "+r.releasedName())
		compare(Ours, Released)
	}
	if slices.ContainsFunc(r.Results, func(result Result) bool { return result.Contender == MachineNFT }) {
		b.WriteString("\nkube-proxy's nftables mode with two versions of nft. The ratio is of the medians.\n\n")
		head("Figure", "Services", "The newest nft", "This machine's nft", "Newest / this machine's")
		compare(NFTables, MachineNFT)
	}

	b.WriteString("\nTargets whose figures were all measured.\n\n")
	head("Target", "Services", "Measured", "Bound", "Outcome")
	for _, n := range r.sizes() {
		for _, c := range r.comparisons(n) {
			relation := "at most "
			outcome := "missed"
			if c.atLeast {
				relation = "at least "
			}
			if c.met() {
				outcome = "met"
			}
			row(c.target, fmt.Sprint(n), number(c.value), relation+number(c.bound), outcome)
		}
	}

	b.WriteString("\n")
	for _, result := range r.Results {
		if result.Failure != "" {
			fmt.Fprintf(&b, "- Failed: %s, %s at %d: %q\n", result.Figure.Name, result.Contender, result.Services, result.Failure)
		}
	}
	for _, line := range r.Setup {
		fmt.Fprintf(&b, "- %s\n", line)
	}
	return b.String()
}

// ratio returns a table's cell, which is empty if a figure is missing or the divisor is 0.
func ratio(a, b float64) string {
	if b == 0 || math.IsNaN(a/b) {
		return ""
	}
	return number(a / b)
}
