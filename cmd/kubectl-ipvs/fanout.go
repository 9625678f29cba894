package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

// gapReason says why a node has given no answer.
type gapReason string

const (
	reasonNoProxyPod   gapReason = "NoProxyPod"
	reasonNotRunning   gapReason = "NotRunning"
	reasonKubeProxy    gapReason = "KubeProxy"
	reasonOlderRelease gapReason = "OlderRelease"
	reasonForbidden    gapReason = "Forbidden"
	reasonTimeout      gapReason = "Timeout"
	reasonTooLarge     gapReason = "TooLarge"
	reasonFailed       gapReason = "Failed"
)

// nodeError says why a node has given no answer.
type nodeError struct {
	Reason  gapReason `json:"reason"`
	Message string    `json:"message"`
}

func (e *nodeError) Error() string { return e.Message }

// coverage says which nodes an answer rests on. Every JSON document has its fields.
type coverage struct {
	// Answered counts the nodes that have answered.
	Answered   int              `json:"answered"`
	Unanswered []unansweredNode `json:"unanswered"`
	// Stale lists the nodes that have answered, but have been out of contact with the API server.
	Stale []staleNode `json:"stale"`
	// matched counts the nodes that have answered with something other than errNoMatch.
	matched int
}

// newCoverage returns a coverage whose lists are [] in JSON, and not null.
func newCoverage() coverage { return coverage{Unanswered: []unansweredNode{}, Stale: []staleNode{}} }

type unansweredNode struct {
	Node string `json:"node"`
	nodeError
}

type staleNode struct {
	Node string           `json:"node"`
	View output.Freshness `json:"view"`
}

// askAll calls askOne for every node at once, and then collect with each answer as it arrives. collect runs in the
// caller's goroutine, and returns how fresh the answer is. A node that fails is noted in the result, and is no error.
func askAll[T any](ctx context.Context, f *fleet, askOne func(proxyPod) (T, error), collect func(node string, answer T) output.Freshness) (coverage, error) {
	type result struct {
		node   string
		answer T
		err    error
	}
	results := make(chan result)
	for _, pod := range f.pods {
		go func() {
			answer, err := askOne(pod)
			results <- result{pod.node, answer, err}
		}()
	}

	c := newCoverage()
	progress := f.progressWriter()
	for done := range len(f.pods) {
		fmt.Fprintf(progress, "\rAsked %d of %d nodes", done, len(f.pods))
		r := <-results
		c.count(r.node, r.err)
		if r.err != nil {
			continue
		}
		if view := collect(r.node, r.answer); view.Stale {
			c.Stale = append(c.Stale, staleNode{r.node, view})
		}
	}
	fmt.Fprintf(progress, "\r%*s\r", len(fmt.Sprintf("Asked %d of %[1]d nodes", len(f.pods))), "")
	slices.SortFunc(c.Unanswered, func(a, b unansweredNode) int { return cmp.Compare(a.Node, b.Node) })
	slices.SortFunc(c.Stale, func(a, b staleNode) int { return cmp.Compare(a.Node, b.Node) })
	if ctx.Err() != nil {
		return c, errInterrupted
	}
	return c, nil
}

// count notes whether a node has answered. err is the error of ask.
func (c *coverage) count(node string, err error) {
	if failure, failed := errors.AsType[*nodeError](err); failed {
		c.Unanswered = append(c.Unanswered, unansweredNode{node, *failure})
		return
	}
	c.Answered++
	if err == nil {
		c.matched++
	}
}

var errInterrupted = errors.New("interrupted")

// progressWriter returns standard error if that is a terminal, and otherwise a writer that discards the progress line.
func (p *plugin) progressWriter() io.Writer {
	if file, ok := p.stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return io.Discard
}

// forbidden returns an error if no node has answered, and the API server has forbidden the requests.
func (c coverage) forbidden() error {
	at := slices.IndexFunc(c.Unanswered, func(u unansweredNode) bool { return u.Reason == reasonForbidden })
	if c.Answered > 0 || at < 0 {
		return nil
	}
	return &c.Unanswered[at].nodeError
}

// isForbidden reports whether the API server has forbidden a request for an object, or a command in a pod.
func isForbidden(err error) bool {
	failure, ok := errors.AsType[*nodeError](err)
	return lacksRight(err) || ok && failure.Reason == reasonForbidden
}

// withAdvice adds to an error about a missing right what the user can run instead. It returns other errors unchanged.
func withAdvice(err error) error {
	if !isForbidden(err) {
		return err
	}
	return fmt.Errorf(`cannot ask the proxies: %w
This command needs "list" on pods and "create" on pods/exec in the proxies' namespace. If that namespace is not kube-system, give --proxy-namespace.
With rights in your own namespace only, you can run "kubectl ipvs explain SERVICE", "kubectl ipvs explain -f FILE" and "kubectl ipvs annotations"`, err)
}

// print names the nodes that are stale, and those that have not answered. Nodes with the same message share a line.
func (c coverage) print(out io.Writer) {
	for _, stale := range c.Stale {
		printLine(out, "STALE: node %s has had no contact with the API server for %v, so its endpoints may be out of date.", stale.Node, stale.View.Age())
	}
	var failures remarks
	for _, u := range c.Unanswered {
		failures.add(u.Message, u.Node)
	}
	for _, failure := range failures.list {
		printLine(out, "No answer from %s (%s): %s", plural(len(failure.Nodes), "node"), strings.Join(failure.Nodes, ", "), failure.Text)
	}
}

// verdict returns errFindings if a node is stale or has not answered.
func (c coverage) verdict() error {
	if len(c.Unanswered) > 0 || len(c.Stale) > 0 {
		return errFindings
	}
	return nil
}
