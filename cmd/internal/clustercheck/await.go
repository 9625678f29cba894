package clustercheck

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// maxAnswerPause is the longest pause between two lists of the answers. The pause doubles each time, because every
// list reads all Nodes.
const maxAnswerPause = 30 * time.Second

// AwaitAnswers calls list until no more nodes are expected to answer. When the time given as patience has passed or ctx
// ends, it returns the latest list.
func AwaitAnswers(ctx context.Context, progress io.Writer, patience time.Duration, list func() ([]source.Answer, error)) ([]source.Answer, error) {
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
