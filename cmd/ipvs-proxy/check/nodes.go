package check

import (
	"context"
	"io"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

const checkNodesPurpose = `Shows every node's check result in one table. Apply deploy/check.yaml first: it runs the check on each node.
Nodes with the same result share a row. The exit status is 1 if a node fails or gives no answer.`

// checkNodes runs "check nodes".
func checkNodes(ctx context.Context, out, progress io.Writer, version string, args []string) error {
	flags := newKubectlFlags("check nodes", version)
	namespace := flags.StringP("namespace", "n", "kube-system", "The `NAME` of the namespace in which you applied deploy/check.yaml.")
	patience := flags.Duration("wait", 2*time.Minute, "How long to wait for nodes that have not answered yet.")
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
