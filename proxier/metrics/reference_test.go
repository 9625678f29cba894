package metrics

import (
	"encoding/json"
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
	// Prometheus writes the first of these, and kube-state-metrics the others.
	exposed := scrape(busy(t)) + "\nup{node=}\nkube_node_info{node=,os_image=}" +
		"\nkube_pod_info{node=,created_by_name=}\nkube_pod_status_ready{namespace=,pod=,condition=}"
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			checkQuery(t, exposed, rule.Alert, rule.Expr)
		}
	}
}

func TestDashboardNamesOnlyMetricsThatExist(t *testing.T) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
	}
	if err := json.Unmarshal([]byte(read(t, "../../deploy/dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("no panels: %v", err)
	}
	exposed := scrape(busy(t))
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			checkQuery(t, exposed, panel.Title, target.Expr+strings.Join(legendLabel.FindAllString(target.LegendFormat, -1), ""))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			checkQuery(t, exposed, variable.Name, nameMatcher.ReplaceAllString(variable.Query, "$1"))
		}
	}
}

var (
	// In a query, a word that is no variable, function, keyword or unit names a metric or a label.
	queryNoise  = regexp.MustCompile(`"[^"]*"|\$\w+|\w+ *\(|\b(sum|count|max|avg|and|or|unless|offset|\d\w*)\b`)
	nameMatcher = regexp.MustCompile(`__name__=~"([^"]*)"`)
	legendLabel = regexp.MustCompile(`{{\w+}}`)
	queryWord   = regexp.MustCompile(`\w+`)
)

// checkQuery wants each metric in a query to be exposed, and each label to be on one of them.
func checkQuery(t *testing.T, exposed, title, query string) {
	t.Helper()
	series := "{instance=,job=" // which Prometheus adds
	var labels []string
	for _, word := range queryWord.FindAllString(queryNoise.ReplaceAllString(query, " "), -1) {
		if found := regexp.MustCompile(`(?m)^` + word + `[{ ].*`).FindString(exposed); found != "" {
			series += "\n" + found
		} else {
			labels = append(labels, word)
		}
	}
	if !strings.Contains(series, "\n") {
		t.Errorf("%s names no metric", title)
	}
	for _, label := range labels {
		if !regexp.MustCompile(`[{,]` + label + `=`).MatchString(series) {
			t.Errorf("%s names %s, which is neither a metric nor a label of its metrics", title, label)
		}
	}
}
