package check

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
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

	answers, err := awaitAnswers(ctx, progress, *patience, func() ([]source.Answer, error) { return api.Answers(ctx, *namespace) })
	if err != nil {
		return err
	}
	table := foldAnswers(answers)
	if _, err := io.WriteString(out, table.format(time.Now())); err != nil {
		return err
	}
	return table.outcome()
}

// maxAnswerPause is the longest pause between two lists of the answers. The pause doubles each time, because every
// list reads all Nodes.
const maxAnswerPause = 30 * time.Second

// awaitAnswers calls list until no more nodes are expected to answer. When the time given as patience has passed or ctx
// ends, it returns the latest list.
func awaitAnswers(ctx context.Context, progress io.Writer, patience time.Duration, list func() ([]source.Answer, error)) ([]source.Answer, error) {
	deadline := time.Now().Add(patience)
	for pause := time.Second; ; pause = min(2*pause, maxAnswerPause) {
		answers, err := list()
		expected := 0
		for _, answer := range answers {
			if answer.Expected {
				expected++
			}
		}
		left := time.Until(deadline)
		if expected == 0 || left <= 0 {
			return answers, err
		}
		_, _ = fmt.Fprintf(progress, "Waiting up to %v for %d of %d nodes\n", left.Round(time.Second), expected, len(answers))
		if !wait.Sleep(ctx, min(pause, left)) {
			return answers, nil
		}
	}
}
