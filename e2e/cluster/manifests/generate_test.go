package manifests

import (
	"flag"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the files in deploy that derive from the chart")

func TestGeneratedFilesAreCurrent(t *testing.T) {
	want := func(path, content string) {
		t.Helper()
		if *update {
			write(t, filepath.Join(deploy, path), content)
		} else if diff := cmp.Diff(read(t, filepath.Join(deploy, path)), content); diff != "" {
			t.Errorf("deploy/%s is generated; change its source, and run: go generate ./e2e/cluster/manifests\n%s", path, diff)
		}
	}
	want("chart/values.schema.json", valuesSchema(t))

	c := copyChart(t)
	write(t, filepath.Join(string(c), "templates/_release.tpl"), read(t, "testdata/_release.tpl"))
	plain := c.render(t, "{podMonitor: {enabled: true}, prometheusRule: {enabled: true}}")
	const header = "# Generated from deploy/chart.\n"
	for path, template := range map[string]string{
		"base/daemonset.yaml": "daemonset.yaml",
		"base/rbac.yaml":      "rbac.yaml",
		"podmonitor.yaml":     "podmonitor.yaml",
		"prometheusrule.yaml": "prometheusrule.yaml",
	} {
		want(path, header+strings.Join(plain[template], "---\n"))
	}
	want("base/config.yaml", defaultConfig(t))
	want("alerts.yaml", header+read(t, deploy+"/chart/files/alerts.yaml"))
	want("dashboard.json", read(t, deploy+"/chart/files/dashboard.json"))
}

// defaultConfig cuts the configuration out of values.yaml as text, which keeps its comments.
func defaultConfig(t *testing.T) string {
	block := regexp.MustCompile(`(?m)^config:\n((?:  .*\n|\n)+)`).FindStringSubmatch(read(t, deploy+"/chart/values.yaml"))
	if block == nil {
		t.Fatal("values.yaml has no block under config")
	}
	return strings.TrimSpace(strings.ReplaceAll(block[1], "\n  ", "\n")) + "\n"
}
