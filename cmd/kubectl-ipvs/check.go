package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
)

func init() { commands = append(commands, newCheckCommand) }

// checker runs the command "check". Its fields are the command's flags.
type checker struct {
	*plugin
	baseline  clustercheck.Baseline
	image     string
	wait      time.Duration
	skipNodes bool
}

// checkReport is the JSON document of the command "check".
type checkReport struct {
	Services []clustercheck.Finding   `json:"services"`
	Nodes    []clustercheck.NodeGroup `json:"nodes"`
	// NotChecked says what was left out, and why.
	NotChecked []string `json:"notChecked"`
}

func newCheckCommand(p *plugin) *cobra.Command {
	c := &checker{plugin: p}
	command := &cobra.Command{
		Use:   "check",
		Short: "Check the Services and every node, before or after the switch from kube-proxy",
		Long: `Lists the Services that have mistakes, or that behave differently under ipvs-proxy than under kube-proxy.
Lines marked "roll-back" say what would change if you went back to kube-proxy. The most harmful change comes first.
With -n, only the Services of that namespace are listed.

The command also checks that the proxy can run on every node. To do so, it creates a temporary DaemonSet of
privileged pods. If you lack the rights or an image for the DaemonSet, the command checks only the Services
that you may read, and lists what it did not check.

The exit status is 1 if a node fails the check or does not answer. It is also 1 if you give --image and the
nodes cannot be checked.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, _ []string) error { return c.run(command.Context()) },
	}
	flags := command.Flags()
	flags.StringVar(&c.image, "image", "", "The ipvs-proxy `IMAGE` that checks the nodes. The default is the image of the running ipvs-proxy.")
	flags.DurationVar(&c.wait, "wait", 2*time.Minute, "How long to wait for the nodes to answer.")
	flags.BoolVar(&c.skipNodes, "skip-nodes", false, "Check only the Services, and create nothing.")
	c.baseline.AddFlags(flags)
	command.MarkFlagsMutuallyExclusive("skip-nodes", "image")
	p.addAllNamespacesFlag(command)
	return command
}

func (c *checker) run(ctx context.Context) error {
	report := checkReport{Nodes: []clustercheck.NodeGroup{}, NotChecked: []string{}}
	cfg, findings, err := c.baseline.Config(ctx, c.openSource)
	if err != nil {
		return err
	}
	api, err := c.openSource(cfg)
	if err != nil {
		return err
	}
	defer api.Close()
	view, err := c.readServices(ctx, api)
	if err != nil {
		return err
	}
	report.Services = slices.Concat(findings, clustercheck.Services(cfg, view.store, view.namespace))
	report.NotChecked = append(report.NotChecked, view.unseen...)
	if c.format == formatText {
		for _, finding := range report.Services {
			printLine(c.stdout, "%s", finding)
		}
	}

	table, err := c.checkNodes(ctx, api)
	var notReady error
	if table != nil {
		report.Nodes = table.Groups()
		notReady = table.Outcome()
	} else {
		report.NotChecked = append(report.NotChecked, "the nodes: "+err.Error())
	}
	if printErr := c.printRest(report, table, notReady); printErr != nil {
		return errors.Join(err, printErr)
	}

	_, declined := errors.AsType[cannotCheckNodes](err)
	switch {
	case err != nil && !declined:
		return err
	case notReady != nil, declined && c.image != "":
		return errFindings
	}
	return nil
}

// printRest prints the JSON document, or else the text that follows the findings about Services. table may be nil.
func (c *checker) printRest(report checkReport, table *clustercheck.NodeTable, notReady error) error {
	if c.format == formatJSON {
		return printJSON(c.stdout, report)
	}
	printLine(c.stdout, "")
	if table != nil {
		fmt.Fprint(c.stdout, table.Format(time.Now())) // Format has escaped the text
	}
	if notReady != nil {
		printLine(c.stdout, "%v", notReady)
	}
	for _, text := range report.NotChecked {
		printLine(c.stdout, "Not checked: %s", text)
	}
	return nil
}
