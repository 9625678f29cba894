package main

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

func init() { commands = append(commands, newRejectedCommand) }

func newRejectedCommand(p *plugin) *cobra.Command {
	var watch bool
	command := &cobra.Command{
		Use:   "rejected [SERVICE]",
		Short: "List the packets that were recently refused or dropped, with their clients",
		Long: `Lists the packets that were recently refused or dropped, with the client and the reason. The counts are sums over all nodes.
Without SERVICE, the list covers all namespaces. Use -n to select one namespace.`,
		Example:           "  kubectl ipvs rejected\n  kubectl ipvs rejected -n shop web --watch",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: p.completeService,
		RunE: func(command *cobra.Command, args []string) error {
			s, err := p.parseScope(args)
			if err != nil {
				return err
			}
			f, err := p.connect(command.Context())
			if err != nil {
				return err
			}
			if watch {
				return f.watchRejected(command.Context(), s)
			}
			return f.rejected(command.Context(), s)
		},
	}
	command.Flags().BoolVarP(&watch, "watch", "w", false, "After the list, keep printing new rejections")
	p.addAllNamespacesFlag(command)
	return command
}

// rejectedReport is the JSON form of "rejected".
type rejectedReport struct {
	Rejections []*rejectionSum `json:"rejections"`
	// Full lists the nodes whose list of clients is full.
	Full []string `json:"full,omitempty"`
	coverage
}

func rejectedQuery(s scope) query[*output.Rejections] {
	return documentQuery[output.Rejections](s.dumpArgs("--rejected")...)
}

func (f *fleet) rejected(ctx context.Context, s scope) (err error) {
	var report rejectedReport
	var sums rejectionSums
	report.coverage, err = askAll(ctx, f,
		func(pod proxyPod) (*output.Rejections, error) { return ask(ctx, f, pod, rejectedQuery(s)) },
		func(node string, answer *output.Rejections) output.Freshness {
			sums.add(node, answer.Rejections)
			if answer.Full {
				report.Full = append(report.Full, node)
			}
			return answer.View
		})
	if err := cmp.Or(err, s.check(report.coverage)); err != nil {
		return err
	}
	slices.Sort(report.Full)
	report.Rejections = sums.sorted()
	f.nameRejectedClients(ctx, report.Rejections)
	if f.format == formatJSON {
		return cmp.Or(printJSON(f.stdout, report), report.verdict())
	}
	if len(report.Rejections) == 0 {
		printLine(f.stdout, "No recent rejections on the %s that answered.", plural(report.Answered, "node"))
	} else {
		printRejections(f.stdout, report.Rejections)
	}
	if len(report.Full) > 0 {
		printLine(f.stdout, "%s", &remark{listIsFull, report.Full})
	}
	report.print(f.stdout)
	return report.verdict()
}

const listIsFull = "Some clients are missing, because the kernel's list is full; the metrics still count their packets"

// rejectionKey is what the rejections have in common that are added up.
type rejectionKey struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Reason    string `json:"reason"`
	// Client, Protocol and Frontend are empty in the sum of the clients beyond maxClientsPerReason.
	Client   netip.Addr     `json:"client,omitzero"`
	Protocol string         `json:"protocol,omitempty"`
	Frontend netip.AddrPort `json:"frontend,omitzero"`
}

func keyOfRejection(r output.Rejection) rejectionKey {
	return rejectionKey{Namespace: r.Namespace, Name: r.Name, Reason: r.Reason, Client: r.Client, Protocol: r.Protocol, Frontend: r.Frontend}
}

// rejectionSum is the rejections with one key, on all nodes.
type rejectionSum struct {
	rejectionKey
	// PortRanges is set if Frontend stands for these ranges.
	PortRanges []string `json:"portRanges,omitempty"`
	clientName
	Packets uint64    `json:"packets"`
	Last    time.Time `json:"last"`
	Nodes   []string  `json:"nodes"`
}

func (s *rejectionSum) lacksName() bool { return s.Client.IsValid() && s.clientName == clientName{} }

// maxClientsPerReason is how many rows one Service gets for one reason. A flood from forged sources therefore neither fills
// the memory nor hides another Service.
const maxClientsPerReason = 200

// rejectionSums adds up the rejections of many nodes. The zero value is empty.
type rejectionSums struct {
	byKey map[rejectionKey]*rejectionSum
	// rows counts the sums of each Service and reason.
	rows map[rejectionKey]int
}

func (s *rejectionSums) add(node string, rejections []output.Rejection) {
	if s.byKey == nil {
		s.byKey = map[rejectionKey]*rejectionSum{}
		s.rows = map[rejectionKey]int{}
	}
	for _, r := range rejections {
		key := keyOfRejection(r)
		others := rejectionKey{Namespace: r.Namespace, Name: r.Name, Reason: r.Reason}
		if s.byKey[key] == nil && s.rows[others] >= maxClientsPerReason {
			key = others
			r.ClientPod = ""
		}
		sum := s.byKey[key]
		if sum == nil {
			sum = &rejectionSum{rejectionKey: key}
			s.byKey[key] = sum
			s.rows[others]++
		}
		if key != others {
			sum.PortRanges = r.PortRanges
		}
		sum.ClientPod = cmp.Or(sum.ClientPod, r.ClientPod)
		sum.Packets += r.Packets
		if r.Last.After(sum.Last) {
			sum.Last = r.Last
		}
		if len(sum.Nodes) == 0 || sum.Nodes[len(sum.Nodes)-1] != node {
			sum.Nodes = append(sum.Nodes, node)
		}
	}
}

// sorted returns the sums, the newest first.
func (s *rejectionSums) sorted() []*rejectionSum {
	sums := slices.AppendSeq([]*rejectionSum{}, maps.Values(s.byKey))
	for _, sum := range sums {
		slices.Sort(sum.Nodes)
		sum.Nodes = slices.Compact(sum.Nodes)
	}
	slices.SortFunc(sums, func(a, b *rejectionSum) int {
		return cmp.Or(b.Last.Compare(a.Last), a.Client.Compare(b.Client), a.Frontend.Compare(b.Frontend), cmp.Compare(a.Reason, b.Reason))
	})
	return sums
}

// nameRejectedClients names the clients that no slice knows, by listing pods.
func (f *fleet) nameRejectedClients(ctx context.Context, sums []*rejectionSum) {
	if slices.ContainsFunc(sums, (*rejectionSum).lacksName) {
		nameClients(sums, f.listClients(ctx))
	}
}

func nameClients(sums []*rejectionSum, names map[netip.Addr]clientName) {
	for _, sum := range sums {
		if sum.lacksName() {
			sum.clientName = names[sum.Client]
		}
	}
}

func printRejections(out io.Writer, sums []*rejectionSum) {
	rows := [][]string{{"LAST", "SERVICE", "FRONTEND", "REASON", "CLIENT", "POD", "PACKETS", "NODES"}}
	for _, s := range sums {
		client := "(other clients)"
		frontend := "-"
		if s.Client.IsValid() {
			client = s.Client.String()
			frontend = explain.Destination(output.Rejection{Protocol: s.Protocol, Frontend: s.Frontend, PortRanges: s.PortRanges})
		}
		rows = append(rows, []string{
			ageOf(s.Last) + " ago", shortName(s.Namespace, s.Name), frontend, s.Reason, client, s.describe(),
			strconv.FormatUint(s.Packets, 10), abridged(s.Nodes),
		})
	}
	printTable(out, rows)
}

// ageOf returns the time since t, as kubectl prints it. A node's clock may be ahead of ours.
func ageOf(t time.Time) string { return duration.HumanDuration(max(0, time.Since(t))) }
