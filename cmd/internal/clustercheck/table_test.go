package clustercheck

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
)

func TestEqualNodesAreFolded(t *testing.T) {
	now := time.Now()
	var answers []source.Answer
	add := func(prefix string, nodes int, answer source.Answer) {
		for i := range nodes {
			answer.Node = fmt.Sprint(prefix, i)
			answers = append(answers, answer)
		}
	}
	found := func(kernel string, more ...Finding) source.Answer {
		findings := append([]Finding{{MarkOK, "config", "valid"}, {MarkOK, "kernel", kernel}}, more...)
		return source.Answer{Message: string(EncodeAnswer(findings)), Time: now.Add(-time.Duration(len(findings)) * time.Minute)}
	}
	add("a", 11, source.Answer{Silence: "the image cannot be pulled", Detail: "not\nfound\x1b[2J"})
	add("b", 2, found("5.10", Finding{MarkFail, "scheduler\n", "none\u202e"}))
	add("c", 1, source.Answer{Message: `[{"mark":"fine"}]`})
	add("d", 4985, found("6.12"))
	add("e", 1, found("6.12", Finding{MarkWarn, "IPv6", "off"}))

	table := FoldAnswers(answers)
	want := `Answers: 4988, the oldest from 3m0s ago. True on every node that answered:
ok    config           valid

RESULT  NODES  NAMES AND FINDINGS
ok       4985  d0, d1, d2, d3, d4, d5, d6, d7, d8, d9 and 4975 more
                 ok    kernel           6.12
warn        1  e0
                 ok    kernel           6.12
                 warn  IPv6             off
FAIL        2  b0, b1
                 ok    kernel           5.10
                 FAIL  scheduler;        none\u202e
silent     11  a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10
                 the image cannot be pulled
                 on a0: not; found\u001b[2J
silent      1  c0
                 the pod's termination message is not a check result
                 on c0: [{"mark":"fine"}]
`
	if diff := cmp.Diff(want, table.Format(now)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	for want, some := range map[string][]source.Answer{
		"4986 ready, 2 failed, 12 silent": answers,
		"0 ready, 0 failed, 1 silent":     answers[:1],
		"0 ready, 2 failed, 0 silent":     answers[11:13],
		"no Linux node":                   nil,
		"<nil>":                           answers[14:],
	} {
		if got := fmt.Sprint(FoldAnswers(some).Outcome()); !strings.HasSuffix(got, want) {
			t.Errorf("the outcome is %q, want %q", got, want)
		}
	}
}

func TestAnswersAreAwaitedWhileTheyMayCome(t *testing.T) {
	for name, c := range map[string]struct {
		answersAt, interrupted time.Duration
		wantTime               time.Duration
		wantLists              int
	}{
		"at once":     {0, time.Hour, 0, 1},
		"soon":        {2 * time.Second, time.Hour, 3 * time.Second, 3},
		"never":       {time.Hour, time.Hour, 2 * time.Minute, 9},
		"interrupted": {time.Hour, 5 * time.Second, 5 * time.Second, 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.interrupted)
			defer cancel()
			began := time.Now()
			lists := 0
			answers, err := AwaitAnswers(ctx, io.Discard, 2*time.Minute, func() ([]source.Answer, error) {
				lists++
				return []source.Answer{{Silence: "the Node is not Ready"}, {Expected: time.Since(began) < c.answersAt}}, nil
			})
			if len(answers) != 2 || err != nil || time.Since(began) != c.wantTime || lists != c.wantLists {
				t.Errorf("%s: %d answers and %v, after %v and %d lists", name, len(answers), err, time.Since(began), lists)
			}
		})
	}
}
