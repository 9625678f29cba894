package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file folds the nodes that agree into groups, and finds the lines in which two groups differ.

// nodeGroup is the nodes that give one explanation.
type nodeGroup struct {
	Nodes []string `json:"nodes"`
	// Stale nodes never share a group with the others, even if they still agree.
	Stale bool          `json:"stale"`
	Lines []output.Line `json:"lines"`
}

// unknownService is the whole explanation of a node that does not have the Service.
var unknownService = output.Line{Text: "The proxy does not know this Service."}

func (g *nodeGroup) knowsService() bool { return !slices.Contains(g.Lines, unknownService) }

// nodeGroups folds nodes as their answers arrive. The zero value is empty.
type nodeGroups struct {
	byDigest map[[sha256.Size]byte]*nodeGroup
	// texts lets the groups share the memory of equal lines.
	texts map[string]string
}

func (g *nodeGroups) add(node string, stale bool, lines []output.Line) {
	if g.byDigest == nil {
		g.byDigest = map[[sha256.Size]byte]*nodeGroup{}
		g.texts = map[string]string{}
	}
	hash := sha256.New()
	fmt.Fprintln(hash, stale)
	for _, line := range lines {
		fmt.Fprintln(hash, line.Depth, len(line.Text), line.Text)
	}
	digest := [sha256.Size]byte(hash.Sum(nil))
	if g.byDigest[digest] == nil {
		for i, line := range lines {
			lines[i].Text = cmp.Or(g.texts[line.Text], line.Text)
			g.texts[line.Text] = lines[i].Text
		}
		g.byDigest[digest] = &nodeGroup{Stale: stale, Lines: lines}
	}
	g.byDigest[digest].Nodes = append(g.byDigest[digest].Nodes, node)
}

// sorted returns the groups that are not stale and then the stale ones, each kind with the largest first.
func (g *nodeGroups) sorted() []*nodeGroup {
	var current, stale []*nodeGroup
	for group := range maps.Values(g.byDigest) {
		slices.Sort(group.Nodes)
		if group.Stale {
			stale = append(stale, group)
		} else {
			current = append(current, group)
		}
	}
	largestFirst := func(a, b *nodeGroup) int {
		return cmp.Or(cmp.Compare(len(b.Nodes), len(a.Nodes)), cmp.Compare(a.Nodes[0], b.Nodes[0]))
	}
	slices.SortFunc(current, largestFirst)
	slices.SortFunc(stale, largestFirst)
	return slices.Concat(current, stale)
}

// endpointDepth is the depth at which package explain lists endpoints.
const endpointDepth = 2

// endpointShare matches what follows an endpoint's name if the endpoint gets connections.
var endpointShare = regexp.MustCompile(` (gets [\d.e+-]+%|may get some)`)

// withoutOwnEndpoints rewrites the lists of endpoints that depend on which endpoints are on the node itself, as under a Local
// policy. Each node would otherwise have a text of its own. The lists still name every endpoint, so a node that knows other
// endpoints stands out. The sentences about the connection still tell the nodes with an endpoint from those without.
func withoutOwnEndpoints(lines []output.Line) []output.Line {
	var general []output.Line
	for len(lines) > 0 {
		end := slices.IndexFunc(lines, func(line output.Line) bool { return line.Text == "" }) + 1
		if end == 0 {
			end = len(lines)
		}
		paragraph := lines[:end]
		lines = lines[end:]
		if !slices.ContainsFunc(paragraph, func(line output.Line) bool { return onOtherNode(line) != "" }) {
			general = append(general, paragraph...)
			continue
		}
		for _, line := range paragraph {
			name := onOtherNode(line)
			if at := endpointShare.FindStringIndex(line.Text); at != nil && line.Depth == endpointDepth {
				name = line.Text[:at[0]]
			}
			if name != "" {
				line.Text = name + " gets only connections that arrive at its own node."
			}
			if !explain.IsAboutShares(line) { // the shares have been left out
				general = append(general, line)
			}
		}
	}
	return general
}

// onOtherNode returns the name of the endpoint if the line says that it gets nothing because it is for another node.
func onOtherNode(line output.Line) string {
	for _, reason := range []plan.Reason{plan.NotLocal, plan.OtherNode} {
		if name, found := strings.CutSuffix(line.Text, " gets none: it "+reason.String()+"."); found {
			return name
		}
	}
	return ""
}

// placedLine is a line, with the heading of its paragraph.
type placedLine struct {
	heading string
	output.Line
}

func placeLines(lines []output.Line) (placed []placedLine) {
	var heading string
	for _, line := range lines {
		if line.Depth == 0 {
			heading = line.Text
		}
		if line.Text != "" {
			placed = append(placed, placedLine{heading, line})
		}
	}
	return placed
}

// linesOnlyIn returns the lines of a that b does not have under the same heading. It repeats the heading before them.
func linesOnlyIn(a, b []output.Line) (only []output.Line) {
	inB := map[placedLine]bool{}
	for _, line := range placeLines(b) {
		inB[line] = true
	}
	var heading string
	for _, line := range placeLines(a) {
		if inB[line] {
			continue
		}
		if line.heading != heading && line.Depth > 0 {
			only = append(only, output.Line{Text: line.heading})
		}
		heading = line.heading
		only = append(only, line.Line)
	}
	return only
}
