package clustercheck

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// NodeTable is what "check nodes" prints.
type NodeTable struct {
	groups []*nodeGroup // the gravest last, where a terminal still shows it
	oldest time.Time    // the time of the oldest answer
}

// nodeGroup is the nodes that gave one answer, or were silent for one reason.
type nodeGroup struct {
	nodes    []string
	findings []Finding
	// silence says why the nodes gave no answer; findings is then empty. detail tells more about the first node's
	// silence.
	silence, detail string
}

// FoldAnswers puts the nodes with equal answers into one group.
func FoldAnswers(answers []source.Answer) NodeTable {
	type key struct{ message, silence string }
	var table NodeTable
	groups := map[key]*nodeGroup{}
	for _, answer := range answers {
		findings, readable := decodeAnswer(answer.Message)
		switch {
		case answer.Silence != "":
		case !readable:
			answer.Silence = "the pod's termination message is not a check result"
			answer.Detail = answer.Message
			answer.Message = ""
			findings = nil
		case table.oldest.IsZero() || answer.Time.Before(table.oldest):
			table.oldest = answer.Time
		}
		k := key{answer.Message, answer.Silence}
		if groups[k] == nil {
			groups[k] = &nodeGroup{findings: findings, silence: answer.Silence, detail: answer.Detail}
			table.groups = append(table.groups, groups[k])
		}
		groups[k].nodes = append(groups[k].nodes, answer.Node)
	}
	slices.SortStableFunc(table.groups, func(a, b *nodeGroup) int {
		return cmp.Or(cmp.Compare(a.result(), b.result()), cmp.Compare(len(b.nodes), len(a.nodes)))
	})
	return table
}

// A nodeResult is the gravity of a node's gravest finding, or resultSilent for a node that gave no answer.
type nodeResult int

const (
	resultOK nodeResult = iota
	resultWarn
	resultFail
	resultSilent
)

func (r nodeResult) String() string {
	if r == resultSilent {
		return "silent"
	}
	return string(marks[r])
}

func (g *nodeGroup) result() (result nodeResult) {
	if g.silence != "" {
		return resultSilent
	}
	for _, found := range g.findings {
		result = max(result, nodeResult(found.Mark.gravity()))
	}
	return result
}

// count returns how many nodes have one of these results.
func (t NodeTable) count(results ...nodeResult) (nodes int) {
	for _, group := range t.groups {
		if slices.Contains(results, group.result()) {
			nodes += len(group.nodes)
		}
	}
	return nodes
}

// Outcome returns an error unless every node has answered, and none has failed.
func (t NodeTable) Outcome() error {
	ready := t.count(resultOK, resultWarn)
	failed := t.count(resultFail)
	silent := t.count(resultSilent)
	switch {
	case len(t.groups) == 0:
		return errors.New("the cluster has no Linux node")
	case failed+silent > 0:
		return fmt.Errorf("not every node is ready: %d ready, %d failed, %d silent", ready, failed, silent)
	}
	return nil
}

// NodeGroup is a row of the table, as JSON shows it. It names all its nodes and findings.
type NodeGroup struct {
	Result   string    `json:"result"` // a Mark, or "silent"
	Nodes    []string  `json:"nodes"`
	Findings []Finding `json:"findings,omitempty"`
	// Silence says why the nodes gave no answer. Detail tells more about the first node.
	Silence string `json:"silence,omitempty"`
	Detail  string `json:"detail,omitempty"`
}

// Groups returns the rows, the gravest last.
func (t NodeTable) Groups() []NodeGroup {
	groups := []NodeGroup{}
	for _, g := range t.groups {
		groups = append(groups, NodeGroup{Result: g.result().String(), Nodes: g.nodes, Findings: g.findings, Silence: g.silence, Detail: g.detail})
	}
	return groups
}

// common returns the findings marked ok that all answers have.
func (t NodeTable) common() []Finding {
	var common []Finding
	for i, group := range t.groups {
		if i == 0 {
			common = slices.Clone(group.findings)
		}
		if group.silence == "" {
			common = slices.DeleteFunc(common, func(f Finding) bool { return f.Mark != MarkOK || !slices.Contains(group.findings, f) })
		}
	}
	return common
}

// namesShown is the most nodes that are named in a group whose result is ok, and in the largest group. Every other group
// names all its nodes.
const namesShown = 10

// Format returns the table as lines of text, with unprintable characters escaped.
func (t NodeTable) Format(now time.Time) string {
	if len(t.groups) == 0 {
		return ""
	}
	var text strings.Builder
	common := t.common()
	if answered := t.count(resultOK, resultWarn, resultFail); answered > 0 {
		fmt.Fprintf(&text, "Answers: %d, the oldest from %v ago. True on every node that answered:\n", answered, max(0, now.Sub(t.oldest)).Round(time.Second))
		for _, found := range common {
			fmt.Fprintln(&text, found)
		}
		text.WriteString("\n")
	}

	row := func(result, nodes, rest string) {
		fmt.Fprintf(&text, "%-6s  %5s  %s\n", result, nodes, logging.Line(rest))
	}
	row("RESULT", "NODES", "NAMES AND FINDINGS")
	largest := slices.MaxFunc(t.groups, func(a, b *nodeGroup) int { return cmp.Compare(len(a.nodes), len(b.nodes)) })
	for _, group := range t.groups {
		names := strings.Join(group.nodes, ", ")
		if more := len(group.nodes) - namesShown; more > 0 && (group == largest || group.result() == resultOK) {
			names = fmt.Sprintf("%s and %d more", strings.Join(group.nodes[:namesShown], ", "), more)
		}
		row(group.result().String(), fmt.Sprint(len(group.nodes)), names)
		for _, found := range group.findings {
			if !slices.Contains(common, found) {
				row("", "", "  "+found.String())
			}
		}
		if group.silence != "" {
			row("", "", "  "+group.silence)
		}
		if detail := strings.TrimSpace(group.detail); detail != "" {
			row("", "", fmt.Sprintf("  on %s: %.*s", group.nodes[0], maxTextRunes, detail))
		}
	}
	return text.String()
}
