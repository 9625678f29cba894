package manifests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// parentChart returns a chart that has ours as its only dependency. fields are added to that dependency in Chart.yaml.
func parentChart(t *testing.T, fields string) chart {
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "charts/ipvs-proxy"), os.DirFS(deploy+"/chart")))
	write(t, filepath.Join(dir, "Chart.yaml"),
		"{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [{name: ipvs-proxy, version: '*', "+fields+"}]}")
	return chart(dir)
}

func TestAsASubchart(t *testing.T) {
	const (
		condition = "condition: ipvs-proxy.enabled"
		host      = "apiServer: {host: 192.0.2.7}"
		optional  = "podMonitor: {enabled: true}, prometheusRule: {enabled: true}, dashboard: {enabled: true}"
	)
	for name, c := range map[string]struct {
		dependency, values string
		installed          bool
	}{
		"enabled":               {condition, "ipvs-proxy: {enabled: true, " + host + "}", true},
		"enabled is not set":    {condition, "ipvs-proxy: {" + host + "}", true},
		"with global values":    {condition, "{global: {team: {name: net}}, ipvs-proxy: {enabled: true, " + host + "}}", true},
		"under an alias":        {"alias: proxy, condition: proxy.enabled", "proxy: {enabled: true, " + host + "}", true},
		"disabled":              {condition, "ipvs-proxy: {enabled: false}", false},
		"disabled by a tag":     {condition + ", tags: [network]", "tags: {network: false}", false},
		"without the condition": {"", "ipvs-proxy: {enabled: false, " + optional + "}", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := parentChart(t, c.dependency).run(t, c.values, "template")
			must(t, err)
			equal(t, "objects are rendered", strings.Contains(out, "kind:"), c.installed)
			equal(t, "the DaemonSet has the parent's value", strings.Contains(out, `value: "192.0.2.7"`), c.installed)
		})
	}
}
