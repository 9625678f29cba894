package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

func init() { commands = append(commands, newExplainCommand) }

func newExplainCommand(p *plugin) *cobra.Command {
	var node, from, file string
	command := &cobra.Command{
		Use:   "explain (SERVICE [--node NODE] [--from POD] | -f FILE)",
		Short: "Say what happens to a connection to a Service, on all nodes",
		Long: `Says what happens to a connection to a Service, on all nodes. Nodes that give the same answer are shown together.

If you lack the right to ask the proxy pods, the command uses only the Service, its EndpointSlices and its pods.
It then lists what it could not see.

With -f, the command explains the Services in a file before you apply them. This works without a cluster.`,
		Example: `  kubectl ipvs explain -n shop web
  kubectl ipvs explain shop/web --from billing/worker-0
  helm template shop ./chart | kubectl ipvs explain -f -`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: p.completeService,
		RunE: func(command *cobra.Command, args []string) error {
			switch {
			case (len(args) == 0) == (file == ""):
				return errors.New("give either a SERVICE or -f FILE")
			case file != "" && (node != "" || from != ""):
				return errors.New("-f cannot be combined with --node or --from, because -f asks no node")
			case file != "":
				return p.explainFile(command.Context(), file)
			}
			name, err := p.parseName(args[0], serviceKindWords)
			if err != nil {
				return err
			}
			return p.explainService(command.Context(), name, node, from)
		},
	}
	command.Flags().StringVar(&node, "node", "", "Ask only `NODE`, and show its traffic too")
	command.Flags().StringVar(&from, "from", "", "Explain the connections of one client: a `POD` or an IP address. For a pod, only the pod's node is asked")
	command.Flags().StringVarP(&file, "filename", "f", "", "Explain the Services in `FILE`. Use - for standard input")
	completeFlag(command, "node", p.completeNames(nodeResource))
	completeFlag(command, "from", p.completeNames(podResource))
	return command
}

// explainReport is the JSON form of "explain".
type explainReport struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Groups has the explanations, the usual one first. If no node has answered, it has one group without nodes.
	Groups []*nodeGroup `json:"groups"`
	// Findings say what looks wrong. A finding without nodes comes from the Service and its pods, and not from traffic.
	Findings   []*remark       `json:"findings"`
	Rejections []*rejectionSum `json:"rejections"`
	// Unseen says what the explanation could not take into account.
	Unseen []string `json:"unseen"`
	coverage
}

func newExplainReport(name cluster.Name) *explainReport {
	return &explainReport{
		Namespace: name.Namespace, Name: name.Name,
		Findings: []*remark{}, Rejections: []*rejectionSum{}, Unseen: []string{}, coverage: newCoverage(),
	}
}

func (r *explainReport) addFindings(texts []string) {
	for _, text := range texts {
		r.Findings = append(r.Findings, &remark{Text: text, Nodes: []string{}})
	}
}

func (p *plugin) explainService(ctx context.Context, name cluster.Name, node, from string) error {
	api, err := p.newAPIClient()
	if err != nil {
		return err
	}
	// The nodes are asked even without the object: the user may lack only this right, and a stale node may still have the Service.
	service, serviceErr := getObject[corev1.Service](ctx, api, serviceResource, name.Namespace, name.Name)
	if apierrors.IsNotFound(serviceErr) {
		serviceErr = fmt.Errorf("there is no Service %q in the namespace %q; check -n, or explain its file with -f", name.Name, name.Namespace)
	} else if serviceErr != nil && !lacksRight(serviceErr) {
		return serviceErr
	}
	if from != "" {
		if node, from, err = p.resolveClient(ctx, api, service, node, from); err != nil {
			return err
		}
	}

	report := newExplainReport(name)
	f, askErr := p.findProxies(ctx, api, node)
	if askErr == nil {
		askErr = f.explainOnNodes(ctx, report, from)
	}
	switch {
	case askErr != nil && !cannotAskProxies(askErr):
		return askErr
	case serviceErr != nil && !slices.ContainsFunc(report.Groups, (*nodeGroup).knowsService):
		return serviceErr
	case serviceErr != nil:
		report.Unseen = append(report.Unseen, "The Service's object: "+serviceErr.Error()+".")
		return p.printExplanations(report)
	}

	objects := &serviceObjects{service: service, selected: slicesByService{}}
	objects.readPods(ctx, api)
	if askErr != nil {
		report.Unseen = append(report.Unseen, "The nodes, because "+askErr.Error()+".")
		report.coverage = newCoverage()
	}
	if len(report.Groups) == 0 {
		objects.readSlices(ctx, api)
		objects.readSelected(ctx, api)
		if err := objects.explainWithoutNode(report, from); err != nil {
			return err
		}
	}
	objects.addFindings(report)
	return p.printExplanations(report)
}

// cannotAskProxies reports whether err says that this user can reach no proxy at all.
func cannotAskProxies(err error) bool { return isForbidden(err) || errors.Is(err, errNoProxies) }

// resolveClient turns the values of --node and --from into the node to ask, and the value of ipvsctl-dump's --from.
// service may be nil.
func (p *plugin) resolveClient(ctx context.Context, api *apiClient, service *corev1.Service, node, from string) (string, string, error) {
	if addr, err := netip.ParseAddr(from); err == nil {
		return node, addr.String(), nil
	}
	if node != "" {
		return "", "", errors.New("--from POD cannot be combined with --node, because it always asks the pod's own node")
	}
	name, err := p.parseName(from, podKindWords)
	if err != nil {
		return "", "", err
	}
	pod, err := getObject[corev1.Pod](ctx, api, podResource, name.Namespace, name.Name)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("--from %s: %w", name, err)
	case pod.Spec.NodeName == "" || pod.Status.PodIP == "":
		return "", "", fmt.Errorf("--from %s: the pod has no node or no address yet", name)
	case pod.Spec.HostNetwork:
		return pod.Spec.NodeName, "node", nil
	case service != nil && len(service.Spec.LoadBalancerSourceRanges) > 0: // only then does the pod's address matter
		return pod.Spec.NodeName, pod.Status.PodIP, nil
	}
	return pod.Spec.NodeName, "pod", nil
}

// explainOnNodes asks the nodes, and fills the report with their answers.
func (f *fleet) explainOnNodes(ctx context.Context, report *explainReport, from string) (err error) {
	args := []string{shortName(report.Namespace, report.Name), "--explain"}
	if from != "" {
		args = append(args, "--from="+from)
	}
	askOne := func(pod proxyPod) (*output.Explanation, error) {
		explanation, err := ask(ctx, f, pod, documentQuery[output.Explanation](args...))
		if !errors.Is(err, errNoMatch) {
			return explanation, err
		}
		// The likely cause is a stale view, and only a document tells its age.
		status, err := ask(ctx, f, pod, documentQuery[output.Status]("--status"))
		if err != nil {
			return nil, err
		}
		return &output.Explanation{View: status.View, Lines: []output.Line{unknownService}}, nil
	}

	var groups nodeGroups
	var findings remarks
	var rejections rejectionSums
	report.coverage, err = askAll(ctx, f, askOne, func(node string, e *output.Explanation) output.Freshness {
		switch {
		case len(f.pods) > 1:
			groups.add(node, e.View.Stale, withoutOwnEndpoints(e.Lines))
		case len(e.NodeLines) > 0:
			groups.add(node, e.View.Stale, explain.WithoutRejections(e.NodeLines))
		default:
			groups.add(node, e.View.Stale, e.Lines)
		}
		for _, finding := range e.Findings {
			findings.add(finding, node)
		}
		for _, unseen := range e.Unseen {
			if !slices.Contains(report.Unseen, unseen) {
				report.Unseen = append(report.Unseen, unseen)
			}
		}
		rejections.add(node, e.Rejections)
		return e.View
	})
	report.Groups = groups.sorted()
	report.Findings = findings.sorted()
	report.Rejections = rejections.sorted()
	f.nameRejectedClients(ctx, report.Rejections)
	return cmp.Or(err, report.forbidden())
}
