package check

import (
	"context"
	"io"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

const checkNodesPurpose = `Gathers every node's answer to deploy/check.yaml into a table, with equal nodes folded together.
It exits 1 if a node fails or gives no answer.`

// checkNodes runs "check nodes".
func checkNodes(ctx context.Context, out, progress io.Writer, version string, args []string) error {
	flags := newKubectlFlags("check nodes", version)
	namespace := flags.StringP("namespace", "n", "kube-system", "The `NAME` of the DaemonSet's namespace.")
	patience := flags.Duration("wait", 2*time.Minute, "How long to wait for the nodes that may yet answer.")
	if run, err := flags.parse(out, checkNodesPurpose, args); !run {
		return err
	}
	cfg, err := config.Parse(nil)
	if err != nil {
		return err
	}
	api, err := flags.open(cfg)
	if err != nil {
		return err
	}
	defer api.Close()

	answers, err := clustercheck.AwaitAnswers(ctx, progress, *patience, func() ([]source.Answer, error) { return api.Answers(ctx, *namespace, source.CheckDaemonSet) })
	if err != nil {
		return err
	}
	table := clustercheck.FoldAnswers(answers)
	if _, err := io.WriteString(out, table.Format(time.Now())); err != nil {
		return err
	}
	return table.Outcome()
}
