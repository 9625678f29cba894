package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

func init() { commands = append(commands, newStatusCommand) }

func newStatusCommand(p *plugin) *cobra.Command {
	return &cobra.Command{
		Use:               "status",
		Short:             "Show the version and health of the proxy on each node",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, _ []string) error { return p.status(command.Context()) },
	}
}

// statusReport is the JSON form of "status".
type statusReport struct {
	Nodes []*output.Status `json:"nodes"`
	coverage
}

func (p *plugin) status(ctx context.Context) error {
	f, err := p.connect(ctx)
	if err != nil {
		return err
	}
	report := statusReport{Nodes: []*output.Status{}}
	q := documentQuery[output.Status]("--status")
	report.coverage, err = askAll(ctx, f,
		func(pod proxyPod) (*output.Status, error) { return ask(ctx, f, pod, q) },
		func(node string, status *output.Status) output.Freshness {
			status.Node = node
			report.Nodes = append(report.Nodes, status)
			return status.View
		})
	if err := cmp.Or(err, withAdvice(report.forbidden())); err != nil {
		return err
	}
	slices.SortFunc(report.Nodes, func(a, b *output.Status) int { return cmp.Compare(a.Node, b.Node) })
	if p.format == formatJSON {
		err = printJSON(p.stdout, report)
	} else {
		report.print(p.stdout)
	}
	if err == nil && slices.ContainsFunc(report.Nodes, isFailing) {
		return errFindings
	}
	return cmp.Or(err, report.verdict())
}

// isFailing reports whether a proxy may not have programmed what it knows.
func isFailing(s *output.Status) bool { return !s.Ready || !s.Healthy || len(s.FailedWrites) > 0 }

// print prints a row for each node. What is wrong comes after the table, where a terminal still shows it after 300 rows.
func (r *statusReport) print(out io.Writer) {
	rows := [][]string{{"NODE", "VERSION", "READY", "HEALTHY", "VIEW", "SERVICES", "ENDPOINTS", "EJECTED", "FAILED WRITES"}}
	var ready int
	for _, s := range r.Nodes {
		var ejected int
		for _, service := range s.Ejections {
			ejected += service.Endpoints
		}
		if s.Ready {
			ready++
		}
		rows = append(rows, []string{
			s.Node, s.Version, yesOrNo(s.Ready), yesOrNo(s.Healthy), describeView(s.View),
			strconv.Itoa(s.Services), strconv.Itoa(s.Endpoints), strconv.Itoa(ejected), strconv.Itoa(len(s.FailedWrites)),
		})
	}
	if len(r.Nodes) > 0 {
		printTable(out, rows)
		printLine(out, "")
	}
	printLine(out, "Ready: %d of %s.", ready, plural(r.Answered+len(r.Unanswered), "node"))
	r.remarks().print(out)
	r.coverage.print(out)
}

func (r *statusReport) remarks() *remarks {
	var all remarks
	for _, s := range r.Nodes {
		all.add("Version "+s.Version, s.Node)
	}
	for _, s := range r.Nodes {
		switch {
		case !s.Ready:
			all.add("Not ready: the Services have not been programmed yet", s.Node)
		case !s.Healthy:
			all.add("Not healthy: the proxy is late in writing changes to the kernel", s.Node)
		}
		if s.ViewMissing != "" {
			all.add("No counts: "+s.ViewMissing, s.Node)
		}
		for _, e := range s.Ejections {
			all.add(fmt.Sprintf("Service %s/%s has %s ejected", e.Namespace, e.Name, plural(e.Endpoints, "endpoint")), s.Node)
		}
		for _, w := range s.FailedWrites {
			all.add(fmt.Sprintf("Service %s/%s has a failed write: %s", w.Namespace, w.Name, w.Error), s.Node)
		}
	}
	return &all
}

func describeView(view output.Freshness) string {
	switch {
	case view.Stale:
		return fmt.Sprintf("STALE (%v)", view.Age())
	case view.Source == output.SourceNone:
		return "none"
	case view.AgeSeconds > 0:
		return fmt.Sprintf("%v old", view.Age())
	}
	return "current"
}

func yesOrNo(value bool) string {
	if value {
		return "yes"
	}
	return "NO"
}
