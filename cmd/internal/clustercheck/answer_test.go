package clustercheck

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestALongAnswerKeepsItsGravestFindings(t *testing.T) {
	failure := Finding{MarkFail, "scheduler", "no such module"}
	for name, c := range map[string]struct {
		filler Finding
		note   Mark
	}{
		"many warnings":           {Finding{MarkWarn, "virtual servers", strings.Repeat("x", 120)}, MarkWarn},
		"text that JSON inflates": {Finding{MarkWarn, "config", strings.Repeat("\x00", 10_000)}, MarkWarn},
		"many failures":           {Finding{MarkFail, "config", strings.Repeat("é", 400)}, MarkFail},
	} {
		findings := slices.Concat([]Finding{{MarkOK, "kernel", "Linux"}}, slices.Repeat([]Finding{c.filler}, 60))
		if c.filler.Mark == MarkFail {
			findings = slices.Insert(findings, 1, failure)
		} else {
			findings = append(findings, failure)
		}
		encoded := EncodeAnswer(findings)
		got, ok := decodeAnswer(string(encoded))
		if !ok || len(encoded) > 4096 || !slices.Contains(got, failure) || fmt.Sprint(got[len(got)-1].Mark, " ", got[len(got)-1].Subject) != string(c.note)+" answer" {
			t.Errorf("%s: got %d bytes: %s", name, len(encoded), encoded)
		}
	}
}
