package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// commands holds the constructor of every command. A file adds its command in an init function:
//
//	func init() { commands = append(commands, newStatusCommand) }
var commands []func(*plugin) *cobra.Command

// plugin holds what all commands share: the standard streams, and the values of the global flags.
type plugin struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	kubeconfig     clientcmd.ClientConfig
	format         format
	nodeTimeout    time.Duration
	proxyNamespace string
	allNamespaces  bool
}

// format is a value of -o.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if format(value) != formatText && format(value) != formatJSON {
		return fmt.Errorf("the formats are %s and %s", formatText, formatJSON)
	}
	*f = format(value)
	return nil
}

func newRootCommand(p *plugin) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-ipvs",
		Short: "Show what ipvs-proxy does with Services, on all nodes",
		Long: `Shows what ipvs-proxy does with Services, on all nodes. Only "check" changes anything in the cluster.

If connections to a Service fail, start with "kubectl ipvs explain SERVICE".`,
		Version:       version,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ipvs"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(p.stdin)
	root.SetOut(p.stdout)
	root.SetErr(p.stderr)
	p.addFlags(root)
	for _, newCommand := range commands {
		root.AddCommand(newCommand(p))
	}
	return root
}

// addFlags adds the global flags. kubectl's own come from clientcmd, because k8s.io/cli-runtime would link kustomize
// and the types of every API group.
func (p *plugin) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // they would copy files in the user's home folder
	flags.StringVar(&rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file to use")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Description = fmt.Sprintf("How long to wait for one request to the API server, such as 1m. 0 means %v.", defaultRequestTimeout)
	overrides := &clientcmd.ConfigOverrides{}
	clientcmd.BindOverrideFlags(overrides, flags, names)
	p.kubeconfig = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)

	p.format = formatText
	flags.VarP(&p.format, "output", "o", "The output format: text or json")
	flags.DurationVar(&p.nodeTimeout, "node-timeout", 10*time.Second, "How long to wait for the answer of one node")
	flags.StringVar(&p.proxyNamespace, "proxy-namespace", "", "The namespace of the proxy pods (default: all namespaces, or kube-system if you may not list pods in all namespaces)")
	p.addFlagCompletions(root)
}

// addAllNamespacesFlag adds kubectl's -A to a command that covers all namespaces by default.
func (p *plugin) addAllNamespacesFlag(command *cobra.Command) {
	command.Flags().BoolVarP(&p.allNamespaces, "all-namespaces", "A", false, "Cover all namespaces, even if -n is given")
}

// restConfig returns the settings for a client of the API server that the flags and the kubeconfig select.
func (p *plugin) restConfig() (*rest.Config, error) {
	config, err := p.kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoKubeconfig
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.UserAgent = "kubectl-ipvs/" + version
	config.QPS = -1 // no rate limit: the number of requests at a time is bounded instead
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

var errNoKubeconfig = errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")

// namespace returns the value of -n, or else the namespace of the kubeconfig's context, or else "default".
// given reports whether it is the value of -n.
func (p *plugin) namespace() (namespace string, given bool, err error) {
	namespace, given, err = p.kubeconfig.Namespace()
	if clientcmd.IsEmptyConfig(err) {
		return "default", false, nil
	}
	return namespace, given, err
}
