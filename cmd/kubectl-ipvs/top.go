package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"time"
	"unique"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

func init() { commands = append(commands, newTopCommand) }

// counterPeriod is how often the kernel updates the counters that IPVS reports (net/netfilter/ipvs/ip_vs_est.c).
const counterPeriod = 2 * time.Second

func newTopCommand(p *plugin) *cobra.Command {
	var interval time.Duration
	command := &cobra.Command{
		Use:   "top [SERVICE]",
		Short: "Show new connections per second, and each endpoint's measured and configured share",
		Long: `Counts the new connections on all nodes during --interval. For each endpoint, SHARE is the measured share of those
connections, and ASKED is the share that the Service asks for.

Without SERVICE, the command shows every Service that had new connections. Use -n to select one namespace.`,
		Example:           "  kubectl ipvs top\n  kubectl ipvs top -n shop web --interval 30s",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: p.completeService,
		RunE: func(command *cobra.Command, args []string) error {
			if interval <= 0 || interval%counterPeriod != 0 {
				return fmt.Errorf("--interval is %v, but must be a multiple of %v: the kernel updates its counters that often", interval, counterPeriod)
			}
			s, err := p.parseScope(args)
			if err != nil {
				return err
			}
			return p.top(command.Context(), s, interval)
		},
	}
	command.Flags().DurationVar(&interval, "interval", counterPeriod, "How long to count; a longer time gives more exact shares")
	p.addAllNamespacesFlag(command)
	return command
}

// topReport is the JSON form of "top".
type topReport struct {
	// Services has an entry for each port of each Service, the busiest first.
	Services []*portTotal `json:"services"`
	coverage
}

// newConnections counts new connections on all nodes.
type newConnections struct {
	Connections uint64  `json:"connections"`
	PerSecond   float64 `json:"connectionsPerSecond"`
}

type portTotal struct {
	servicePort
	newConnections
	Endpoints []*endpointTotal `json:"endpoints"`
}

type endpointTotal struct {
	Address netip.AddrPort `json:"address"`
	Pod     string         `json:"pod,omitempty"`
	Node    string         `json:"node,omitempty"`
	newConnections
	// Share is the endpoint's fraction of the port's new connections. It is nil if the port has had none.
	Share *float64 `json:"share"`
	// AskedShare is the fraction that the Service asks for. Nodes may ask for different shares, as under a Local policy. Each
	// node then counts by its connections, or all count equally if the port has had no connection.
	AskedShare float64 `json:"askedShare"`

	// askedPerSecond is the rate that the endpoint would have had with exactly its asked share on each node.
	// askedShares is the sum of its asked shares in all virtual servers.
	askedPerSecond, askedShares float64
}

// trafficTotals adds up the traffic of many nodes.
type trafficTotals map[unique.Handle[endpointKey]]*endpointTotal

func (t trafficTotals) add(traffic *nodeTraffic) {
	// The counters have been updated a whole number of times between the two readings.
	seconds := max(counterPeriod, traffic.elapsed.Round(counterPeriod)).Seconds()
	for _, e := range traffic.endpoints {
		total := t[e.key]
		if total == nil {
			key := e.key.Value()
			total = &endpointTotal{Address: key.addr, Pod: key.pod, Node: key.node}
			t[e.key] = total
		}
		total.Connections += e.connections
		total.PerSecond += float64(e.connections) / seconds
		total.askedPerSecond += e.askedShare * float64(e.ofConnections) / seconds
		total.askedShares += e.askedShare
	}
}

// byPort groups the endpoints by the port of their Service, and works out the shares.
func (t trafficTotals) byPort() []*portTotal {
	ports := []*portTotal{}
	index := map[servicePort]*portTotal{}
	for key, e := range t {
		name := key.Value().port
		if index[name] == nil {
			index[name] = &portTotal{servicePort: name}
			ports = append(ports, index[name])
		}
		port := index[name]
		port.Connections += e.Connections
		port.PerSecond += e.PerSecond
		port.Endpoints = append(port.Endpoints, e)
	}
	for _, port := range ports {
		port.setShares()
		slices.SortFunc(port.Endpoints, func(a, b *endpointTotal) int { return cmp.Or(cmp.Compare(a.Pod, b.Pod), a.Address.Compare(b.Address)) })
	}
	slices.SortFunc(ports, func(a, b *portTotal) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.PortName, b.PortName))
	})
	return ports
}

func (p *portTotal) setShares() {
	var askedShares float64
	for _, e := range p.Endpoints {
		askedShares += e.askedShares
	}
	for _, e := range p.Endpoints {
		switch {
		case p.Connections > 0:
			e.Share = new(e.PerSecond / p.PerSecond)
			e.AskedShare = e.askedPerSecond / p.PerSecond
		case askedShares > 0:
			e.AskedShare = e.askedShares / askedShares
		}
	}
}

func (p *plugin) top(ctx context.Context, s scope, interval time.Duration) error {
	f, err := p.connect(ctx)
	if err != nil {
		return err
	}
	totals := trafficTotals{}
	var report topReport
	report.coverage, err = askAll(ctx, f,
		func(pod proxyPod) (*nodeTraffic, error) { return measureTraffic(ctx, f, pod, s, interval) },
		func(_ string, traffic *nodeTraffic) output.Freshness {
			totals.add(traffic)
			return traffic.view
		})
	if err := cmp.Or(err, s.check(report.coverage)); err != nil {
		return err
	}
	report.Services = totals.byPort()
	if p.format == formatJSON {
		return cmp.Or(printJSON(p.stdout, report), report.verdict())
	}
	report.print(p.stdout)
	return report.verdict()
}

func (r *topReport) print(out io.Writer) {
	rows := [][]string{{"SERVICE / ENDPOINT", "POD", "NODE", "CONN/S", "CONNECTIONS", "SHARE", "ASKED"}}
	var connections uint64
	for _, port := range r.Services {
		connections += port.Connections
		name := shortName(port.Namespace, port.Name)
		if port.PortName != "" {
			name += ":" + port.PortName
		}
		rows = append(rows, slices.Concat([]string{name, "", ""}, port.cells(), []string{"-", "-"}))
		for _, e := range port.Endpoints {
			share := "-"
			if e.Share != nil {
				share = percent(*e.Share)
			}
			rows = append(rows, slices.Concat([]string{"  " + explain.RealServer(e.Address), orDash(e.Pod), orDash(e.Node)}, e.cells(), []string{share, percent(e.AskedShare)}))
		}
	}
	if len(r.Services) > 0 {
		printTable(out, rows)
	}
	printLine(out, "%s between two readings, on the %s that answered. A longer --interval gives more exact shares.", plural(int(connections), "new connection"), plural(r.Answered, "node"))
	r.coverage.print(out)
}

func (n newConnections) cells() []string {
	return []string{fmt.Sprintf("%.1f", n.PerSecond), strconv.FormatUint(n.Connections, 10)}
}

func percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }
