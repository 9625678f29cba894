package main

import (
	"cmp"
	"io"
	"slices"
)

// remark is a sentence, with the nodes that it is true of.
type remark struct {
	Text  string   `json:"text"`
	Nodes []string `json:"nodes"`
}

// remarks folds the equal sentences of many nodes. The zero value is empty.
type remarks struct {
	list   []*remark
	byText map[string]*remark
}

func (r *remarks) add(text, node string) {
	if r.byText == nil {
		r.byText = map[string]*remark{}
	}
	if r.byText[text] == nil {
		r.byText[text] = &remark{Text: text}
		r.list = append(r.list, r.byText[text])
	}
	r.byText[text].Nodes = append(r.byText[text].Nodes, node)
}

// sorted returns the remarks in an order that does not depend on the order in which the nodes have answered.
func (r *remarks) sorted() []*remark {
	for _, one := range r.list {
		slices.Sort(one.Nodes)
	}
	slices.SortFunc(r.list, func(a, b *remark) int { return cmp.Compare(a.Text, b.Text) })
	return append([]*remark{}, r.list...)
}

// print prints the remarks in the order in which they were added.
func (r *remarks) print(out io.Writer) {
	for _, one := range r.list {
		printLine(out, "%s", one)
	}
}

func (r *remark) String() string {
	if len(r.Nodes) == 0 {
		return r.Text
	}
	return r.Text + " (" + describeNodes(r.Nodes) + ")"
}

// describeNodes counts and names nodes, as in "2 nodes: a, b".
func describeNodes(nodes []string) string { return plural(len(nodes), "node") + ": " + abridged(nodes) }
