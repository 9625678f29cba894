package manifests

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
)

type ruleFile struct {
	Groups []struct {
		Name  string
		Rules []struct {
			Alert, Expr, For    string
			Labels, Annotations map[string]string
		}
	}
}

// promtool runs in a folder of these files.
func promtool(t *testing.T, files map[string]string, args ...string) {
	t.Helper()
	program, err := fetch.Promtool(t.Context())
	must(t, err)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = t.TempDir()
	for name, text := range files {
		write(t, filepath.Join(cmd.Dir, name), text)
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func TestAlerts(t *testing.T) {
	promtool(t, map[string]string{"alerts.yaml": read(t, deploy+"/alerts.yaml"), "test.yaml": read(t, "testdata/alerts_test.yaml")},
		"test", "rules", "test.yaml")
}

func TestEveryAlertIsSeenFiringAndNot(t *testing.T) {
	var file struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Alerts    []json.RawMessage `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, "testdata/alerts_test.yaml")), &file))
	firing := map[string]bool{}
	quiet := map[string]bool{}
	for _, test := range file.Tests {
		for _, check := range test.Checks {
			if len(check.Alerts) > 0 {
				firing[check.Alertname] = true
			} else {
				quiet[check.Alertname] = true
			}
		}
	}
	for _, group := range decode[ruleFile](t, read(t, deploy+"/alerts.yaml")).Groups {
		for _, rule := range group.Rules {
			if !firing[rule.Alert] || !quiet[rule.Alert] {
				t.Errorf("testdata/alerts_test.yaml must see %s both firing and not", rule.Alert)
			}
		}
	}
}

// panelQuery returns the first query of the panel with this ID, for all nodes and Services.
func panelQuery(t *testing.T, id int) string {
	var dashboard struct {
		Panels []struct {
			ID      int
			Targets []struct{ Expr string }
		}
	}
	must(t, json.Unmarshal([]byte(read(t, deploy+"/dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$__rate_interval", "4m", "$instance", ".*", "$namespace", ".*", "$service", ".*")
	for _, panel := range dashboard.Panels {
		if panel.ID == id {
			return variables.Replace(panel.Targets[0].Expr)
		}
	}
	t.Fatalf("the dashboard has no panel %d", id)
	return ""
}

func TestPanelsShowRejectionsAndTheCanarysShare(t *testing.T) {
	const rejections, share = 14, 16
	queries := strings.NewReplacer("REJECTIONS", strconv.Quote(panelQuery(t, rejections)), "SHARE", strconv.Quote(panelQuery(t, share)))
	promtool(t, map[string]string{"test.yaml": queries.Replace(read(t, "testdata/panels_test.yaml"))}, "test", "rules", "test.yaml")
}

func TestDashboardQueriesAreValid(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(read(t, deploy+"/dashboard.json")), &dashboard))
	rules := "groups:\n- name: panels\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: panel\n    expr: |\n      " + strings.ReplaceAll(target.Expr, "$__rate_interval", "1m") + "\n"
		}
	}
	promtool(t, map[string]string{"rules.yaml": rules}, "check", "rules", "--lint=none", "rules.yaml")
}
