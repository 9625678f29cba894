package metrics

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestReferenceIsComplete(t *testing.T) {
	reference := read(t, "../../docs/metrics.md")
	families, err := busy(t).registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, " `"+label.GetName()+"`")
		}
		row := fmt.Sprintf("| `%s` | %s |%s |", family.GetName(), strings.ToLower(family.GetType().String()), strings.Join(labels, ","))
		if !strings.Contains(reference, row) {
			t.Errorf("docs/metrics.md lacks the row %s", row)
		}
	}
	if rows := regexp.MustCompile(`\| (counter|gauge|histogram) \|`).FindAllString(reference, -1); len(rows) != len(families) {
		t.Errorf("docs/metrics.md lists %d metrics, and there are %d", len(rows), len(families))
	}
}

func TestAlertsNameOnlyMetricsThatExist(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	if err := yaml.Unmarshal([]byte(read(t, "../../deploy/alerts.yaml")), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("no groups of rules: %v", err)
	}
	exposed := scrape(busy(t))
	// A word with an underscore, unless it is a function's name.
	word := regexp.MustCompile(`\w+_\w+\(?`)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			names := word.FindAllString(rule.Expr, -1)
			if len(names) == 0 {
				t.Errorf("%s names no metric", rule.Alert)
			}
			for _, name := range names {
				if !strings.HasSuffix(name, "(") && !strings.Contains(exposed, "\n"+name+"{") && !strings.Contains(exposed, "\n"+name+" ") {
					t.Errorf("%s names %s, which is not exposed", rule.Alert, name)
				}
			}
		}
	}
}
