package check

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// kubectlFlags is the command line of a check that an operator runs away from the nodes.
type kubectlFlags struct {
	*pflag.FlagSet
	cluster source.Kubectl
	version string
}

func newKubectlFlags(command, version string) *kubectlFlags {
	f := &kubectlFlags{FlagSet: pflag.NewFlagSet(command, pflag.ContinueOnError), version: version}
	f.SetOutput(io.Discard)
	f.SortFlags = false
	f.StringVar(&f.cluster.Kubeconfig, "kubeconfig", "", "The kubeconfig `FILE`. The default is $KUBECONFIG or ~/.kube/config.")
	f.StringVar(&f.cluster.Context, "context", "", "The `NAME` of the kubeconfig context. The default is the current context.")
	return f
}

// parse parses args, and reports whether the command should run. For --help it prints the purpose and the flags,
// and reports false.
func (f *kubectlFlags) parse(out io.Writer, purpose string, args []string) (run bool, err error) {
	switch err := f.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		_, err = fmt.Fprintf(out, "%s\n\nUsage:\n  ipvs-proxy %s [flags]\n\nFlags:\n%s", purpose, f.Name(), f.FlagUsages())
		return false, err
	case err != nil:
		return false, fmt.Errorf("%w: %w", config.ErrUsage, err)
	case f.NArg() > 0:
		return false, fmt.Errorf("%w: unexpected argument %q", config.ErrUsage, f.Arg(0))
	}
	return true, nil
}

// open returns a source that reads the cluster as a proxy with cfg would, but with the operator's credentials.
func (f *kubectlFlags) open(cfg *config.Config) (*source.API, error) {
	return node.OperatorSource(cfg, f.version, &f.cluster)
}
