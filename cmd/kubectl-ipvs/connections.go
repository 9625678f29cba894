package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

func init() { commands = append(commands, newConnectionsCommand) }

func newConnectionsCommand(p *plugin) *cobra.Command {
	var pod string
	var limit int
	command := &cobra.Command{
		Use:               "connections (SERVICE | --pod POD)",
		Short:             "List the connections to a Service or to one of its pods, on all nodes",
		Example:           "  kubectl ipvs connections -n shop web\n  kubectl ipvs connections -n shop --pod web-0",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: p.completeService,
		RunE: func(command *cobra.Command, args []string) error {
			switch {
			case (len(args) == 0) == (pod == ""):
				return errors.New("give either a SERVICE or --pod POD")
			case limit < 1:
				return fmt.Errorf("--limit is %d, but must be at least 1", limit)
			case pod != "":
				name, err := p.parseName(pod, podKindWords)
				if err != nil {
					return err
				}
				return p.connections(command.Context(), "--pod="+name.String(), "the pod "+name.String(), limit)
			}
			name, err := p.parseName(args[0], serviceKindWords)
			if err != nil {
				return err
			}
			return p.connections(command.Context(), name.String(), "the Service "+name.String(), limit)
		},
	}
	command.Flags().StringVar(&pod, "pod", "", "List the connections whose endpoint is `POD`")
	command.Flags().IntVar(&limit, "limit", 1000, "List at most this many connections. Established connections come first")
	completeFlag(command, "pod", p.completeNames(podResource))
	return command
}

// connectionsReport is the JSON form of "connections".
type connectionsReport struct {
	connectionList
	coverage
}

// connectionList holds the first connections in the order of compareConnections.
type connectionList struct {
	Connections []*nodeConnection `json:"connections"`
	// Total also counts the connections beyond the limit.
	Total int `json:"total"`
}

type nodeConnection struct {
	// Node is the node that balances the connection.
	Node string `json:"node"`
	output.Connection
	clientName
}

// compareConnections puts established connections first, and sorts by client.
func compareConnections(a, b *nodeConnection) int {
	if aOpen := a.State == "ESTABLISHED"; aOpen != (b.State == "ESTABLISHED") {
		if aOpen {
			return -1
		}
		return 1
	}
	return cmp.Or(a.Client.Compare(b.Client), a.VirtualServer.Compare(b.VirtualServer), cmp.Compare(a.Node, b.Node))
}

func (l *connectionList) trim(limit int) {
	slices.SortFunc(l.Connections, compareConnections)
	l.Connections = slices.Delete(l.Connections, min(limit, len(l.Connections)), len(l.Connections))
}

// add adds a connection. The list never holds more than twice the limit.
func (l *connectionList) add(c *nodeConnection, limit int) {
	l.Connections = append(l.Connections, c)
	if len(l.Connections)/2 >= limit {
		l.trim(limit)
	}
}

// decodeConnections reads one JSON document for each connection.
func decodeConnections(answer io.Reader, limit int) (list connectionList, err error) {
	decoder := json.NewDecoder(answer)
	for {
		var c nodeConnection
		if err := decoder.Decode(&c.Connection); errors.Is(err, io.EOF) {
			return list, nil
		} else if err != nil {
			return list, err
		}
		list.Total++
		list.add(&c, limit)
	}
}

// connections lists the connections that the argument of ipvsctl-dump selects. subject describes them for the reader.
func (p *plugin) connections(ctx context.Context, argument, subject string, limit int) error {
	f, err := p.connect(ctx)
	if err != nil {
		return err
	}
	q := query[connectionList]{
		args:     []string{argument, "--connections"},
		maxBytes: maxStreamBytes,
		decode:   func(answer io.Reader) (connectionList, error) { return decodeConnections(answer, limit) },
	}
	report := connectionsReport{connectionList: connectionList{Connections: []*nodeConnection{}}}
	report.coverage, err = askAll(ctx, f,
		func(pod proxyPod) (connectionList, error) { return ask(ctx, f, pod, q) },
		func(node string, list connectionList) (view output.Freshness) {
			report.Total += list.Total
			for _, c := range list.Connections {
				c.Node = node
				view = c.View
				report.add(c, limit)
			}
			return view
		})
	if err := cmp.Or(err, withAdvice(report.forbidden())); err != nil {
		return err
	}
	if report.Answered > 0 && report.matched == 0 {
		return fmt.Errorf("no node knows %s as a Service or as the endpoint of one; check the name and the namespace", subject)
	}
	report.trim(limit)
	if report.Total > 0 {
		names := f.listClients(ctx)
		for _, c := range report.Connections {
			c.clientName = names[c.Client.Addr()]
		}
	}
	if p.format == formatJSON {
		return cmp.Or(printJSON(p.stdout, report), report.verdict())
	}
	report.print(p.stdout, subject)
	return report.verdict()
}

func (r *connectionsReport) print(out io.Writer, subject string) {
	rows := [][]string{{"CLIENT", "CLIENT POD", "NODE", "SERVICE", "FRONTEND", "ENDPOINT", "POD", "STATE", "AGE"}}
	for _, c := range r.Connections {
		service := "-"
		if c.Service != nil {
			service = shortName(c.Service.Namespace, c.Service.Name)
		}
		age := "-"
		if !c.Since.IsZero() {
			age = ageOf(c.Since)
		}
		rows = append(rows, []string{
			c.Client.String(), c.describe(), c.Node, service, c.Protocol + " " + c.VirtualServer.String(),
			c.RealServer.String(), orDash(c.Pod), c.State, age,
		})
	}
	if r.Total > 0 {
		printTable(out, rows)
	}
	printLine(out, "%s to %s, on the %s that answered.", plural(r.Total, "connection"), subject, plural(r.Answered, "node"))
	if r.Total > len(r.Connections) {
		printLine(out, "Only the first %d are listed: see --limit.", len(r.Connections))
	}
	r.coverage.print(out)
}
