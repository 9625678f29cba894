package main

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

// These limit the text. JSON has everything.
const (
	maxPrintedGroups     = 8 // stale groups do not count
	maxDifferentLines    = 12
	maxPrintedRejections = 5
)

// printExplanations prints reports, and returns errFindings if one of them has found something wrong.
func (p *plugin) printExplanations(reports ...*explainReport) error {
	var verdict error
	for i, report := range reports {
		if p.format == formatJSON {
			if err := printJSON(p.stdout, report); err != nil {
				return err
			}
		} else {
			if i > 0 {
				printLine(p.stdout, "")
			}
			report.print(p.stdout)
		}
		verdict = cmp.Or(verdict, report.verdict())
		if len(report.Findings) > 0 || slices.ContainsFunc(report.Groups, (*nodeGroup).hasProblem) {
			verdict = errFindings
		}
	}
	return verdict
}

func (g *nodeGroup) hasProblem() bool {
	return slices.ContainsFunc(g.Lines, func(line output.Line) bool { return strings.HasPrefix(line.Text, "Problem: ") })
}

// print prints the usual explanation in full, and of the others only the differences. What is wrong comes last, where a
// terminal still shows it after a long list of endpoints.
func (r *explainReport) print(out io.Writer) {
	usual := r.Groups[0]
	switch {
	case len(usual.Nodes) == 0:
		printLine(out, "This explanation is based only on the Service and its endpoints. It does not come from a node.")
	case len(r.Groups) == 1 && len(usual.Nodes) > 1:
		printLine(out, "All nodes that answered agree (%s).", describeNodes(usual.Nodes))
	case len(r.Groups) > 1:
		printLine(out, "The nodes differ. The first explanation is from %s.", describeNodes(usual.Nodes))
	}
	explain.WriteLines(out, usual.Lines)

	var omitted []string
	for i, group := range r.Groups[1:] {
		if i+1 < maxPrintedGroups || group.Stale {
			printDifferences(out, group, usual)
		} else {
			omitted = append(omitted, group.Nodes...)
		}
	}
	if len(omitted) > 0 {
		printLine(out, "")
		printLine(out, "More nodes differ in other ways (%s). Use --node NODE to see one node, or -o json to see all.", describeNodes(omitted))
	}

	printList(out, "This explanation could not see:", r.Unseen)
	if len(r.Rejections) > 0 {
		printLine(out, "")
		printLine(out, "Recent rejections (\"kubectl ipvs rejected %s\" lists all):", shortName(r.Namespace, r.Name))
		printRejections(out, r.Rejections[:min(len(r.Rejections), maxPrintedRejections)])
	}
	var findings []string
	for _, finding := range r.Findings {
		findings = append(findings, finding.String())
	}
	printList(out, "Findings:", findings)
	if r.verdict() != nil {
		printLine(out, "")
		r.coverage.print(out)
	}
}

func printDifferences(out io.Writer, group, usual *nodeGroup) {
	printLine(out, "")
	title := "DIFFERENT on"
	if group.Stale {
		title = "STALE on"
	}
	printLine(out, "%s %s", title, describeNodes(group.Nodes))
	added := linesOnlyIn(group.Lines, usual.Lines)
	missing := linesOnlyIn(usual.Lines, group.Lines)
	if !group.knowsService() {
		missing = nil
	}
	if len(added)+len(missing) == 0 {
		printLine(out, "  The explanation is still the same as above.")
	}
	printIndented(out, "Lines that these nodes add:", added)
	printIndented(out, "Lines that do not apply to these nodes:", missing)
}

func printIndented(out io.Writer, title string, lines []output.Line) {
	if len(lines) == 0 {
		return
	}
	printLine(out, "  %s", title)
	for _, line := range lines[:min(len(lines), maxDifferentLines)] {
		explain.WriteLines(out, []output.Line{{Depth: line.Depth + 2, Text: line.Text}})
	}
	if more := len(lines) - maxDifferentLines; more > 0 {
		printLine(out, "    ... and %s more; --node NODE shows all.", plural(more, "line"))
	}
}

func printList(out io.Writer, title string, items []string) {
	if len(items) == 0 {
		return
	}
	printLine(out, "")
	printLine(out, "%s", title)
	for _, item := range items {
		printLine(out, "  %s", item)
	}
}
